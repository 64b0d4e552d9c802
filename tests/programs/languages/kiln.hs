module Main (main, heat_up') where

{-# NOINLINE heat_up' #-}
heat_up' :: Int -> Int -> Int
heat_up' 0 total = total
heat_up' steps total = heat_up' (steps - 1) (total * 31 + steps)

main :: IO ()
main = print (heat_up' 300000000 1)
