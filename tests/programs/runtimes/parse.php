<?php
// parse.php SECONDS OUTPUT: PHP-Parser parses and prints its own sources, under Excimer. OUTPUT gets Excimer's
// stacks, and where each method is.

require '/usr/share/php/PhpParser/autoload.php';

$sources = array_map('file_get_contents', glob('/usr/share/php/PhpParser/{,*/}*.php', GLOB_BRACE));
$parser = (new PhpParser\ParserFactory())->create(PhpParser\ParserFactory::ONLY_PHP7);
$printer = new PhpParser\PrettyPrinter\Standard();
$traverser = new PhpParser\NodeTraverser();
$traverser->addVisitor(new PhpParser\NodeVisitor\NameResolver());

$profiler = new ExcimerProfiler();
$profiler->setEventType(EXCIMER_REAL);
$profiler->setPeriod(0.001);
$profiler->start();
while (getrusage()['ru_utime.tv_sec'] < $argv[1]) {
    foreach ($sources as $source) {
        $printer->prettyPrintFile($traverser->traverse($parser->parse($source)));
    }
}
$profiler->stop();

$stacks = $places = [];
foreach ($profiler->getLog() as $entry) {
    $names = array_map(fn ($frame) => isset($frame['closure_line']) ? '{closure:' . basename($frame['file']) . ":$frame[closure_line]}"
        : (isset($frame['class']) ? "$frame[class]::" : '') . ($frame['function'] ?? $frame['file']), array_reverse($entry->getTrace()));
    $stacks[] = [$names, $entry->getEventCount()];
}
foreach (get_declared_classes() as $class) {
    foreach ((new ReflectionClass($class))->getMethods() as $method) {
        $places["$method->class::$method->name"] = [basename($method->getFileName()), $method->getStartLine(), $method->getEndLine()];
    }
}
file_put_contents($argv[2], json_encode(['stacks' => $stacks, 'places' => $places, 'internal' => get_defined_functions()['internal']]));
