procedure Kiln is
   type Word is mod 2**64;
   Sum : Word := 1 with Volatile;

   procedure Heat_Up is
   begin
      for Step in Word range 1 .. 200_000_000 loop
         Sum := Sum * 31 + Step;
      end loop;
   end Heat_Up;
begin
   Heat_Up;
end Kiln;
