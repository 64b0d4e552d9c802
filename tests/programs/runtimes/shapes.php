<?php
// shapes.php SECONDS: the ways in which functions call one another, in turn, for that much CPU time.

namespace Shop;

function burn($count = 20000)
{
    $value = 1;
    for ($i = 0; $i < $count; $i++) {
        $value = ($value * 75 + 74) % 65537; // hot
    }
    return $value;
}

class Till
{
    static function mapped()
    {
        return array_map(function ($count) { // closure
            return burn($count);
        }, [20000]);
    }

    function hashed($text)
    {
        return md5($text);
    }

    function __get($name)
    {
        return burn();
    }
}

function items()
{
    yield burn();
}

function generated()
{
    foreach (items() as $item) {
    }
}

function included()
{
    include __DIR__ . '/included.php';
}

function in_fiber()
{
    \Fiber::suspend();
    burn();
}

function resumed()
{
    $fiber = new \Fiber('Shop\in_fiber');
    $fiber->start();
    $fiber->resume();
}

function compare($left, $right)
{
    burn();
    return 0;
}

function nested($depth)
{
    return $depth > 0 ? nested($depth - 1) + 1 : burn();
}

if (extension_loaded('ffi')) {
    $libc = \FFI::cdef('void qsort(void *, size_t, size_t, int (*)(void *, void *)); struct s { int (*f)(void *, void *); };', 'libc.so.6');
    $holder = $libc->new('struct s');
    $holder->f = 'Shop\compare';
    $pair = $libc->new('int[2]');
}
$till = new Till();
$text = str_repeat('x', 100000);
echo "ready\n";
while (getrusage()['ru_utime.tv_sec'] < $argv[1]) {
    Till::mapped();
    $till->hashed($text);
    $till->absent;
    generated();
    included();
    nested(100);
    if (PHP_VERSION_ID >= 80100) {
        resumed();
    }
    if (isset($libc)) {
        $libc->qsort($pair, 2, 4, $holder->f);
    }
}
