<?php
// split.php SECONDS: 60, 30 and 10 percent of that much CPU time, in turns much shorter than a sample's period.

function spin($count, $value)
{
    for ($i = 0; $i < $count; $i++) {
        $value = ($value * 75 + 74) % 65537;
    }
    return $value;
}

function cpu_time()
{
    $usage = getrusage();
    return $usage['ru_utime.tv_sec'] + $usage['ru_stime.tv_sec'] + ($usage['ru_utime.tv_usec'] + $usage['ru_stime.tv_usec']) / 1e6;
}

class Ledger
{
    function sixty($unit, $value)
    {
        return spin(6 * $unit, $value);
    }

    function thirty($unit, $value)
    {
        return spin(3 * $unit, $value);
    }

    function ten($unit, $value)
    {
        return spin($unit, $value);
    }

    function settle($seconds)
    {
        $value = 1;
        while (cpu_time() < $seconds) {
            for ($turn = 0; $turn < 20; $turn++) {
                $unit = 300 + $value % 300;
                $value = $this->ten($unit, $this->thirty($unit, $this->sixty($unit, $value))) + 1;
            }
        }
    }
}

echo "ready\n";
(new Ledger())->settle((float) $argv[1]);
