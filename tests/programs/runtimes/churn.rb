# churn.rb SECONDS: defines, calls and drops methods, so that later ones take their addresses. outer_N calls inner_N.

puts "ready"
$stdout.flush
number = 100_000
while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < Float(ARGV[0])
  number += 1
  object = Object.new
  object.instance_eval("def inner_#{number}(n) = (n -= 1 while n > 0); def outer_#{number} = inner_#{number}(100_000)", "made")
  object.send("outer_#{number}")
  GC.start(full_mark: false) if number % 20 == 0
end
