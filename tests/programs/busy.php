<?php
// Works until it is killed, in the interpreter and in its functions for strings and arrays.
for ($round = 0; ; $round++) {
    $words = [];
    for ($i = 0; $i < 2000; $i++)
        $words[] = md5("$round:$i");
    sort($words);
}
