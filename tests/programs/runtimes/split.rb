#!/usr/bin/ruby --disable-gems
# split.rb SECONDS: 60, 30 and 10 percent of that much CPU time, in turns much shorter than a sample's period.

def spin(count, value)
  while count > 0
    value = (value * 75 + 74) % 65537
    count -= 1
  end
  value
end

class Ledger
  def sixty(unit, value) = spin(6 * unit, value)
  def thirty(unit, value) = spin(3 * unit, value)
  def ten(unit, value) = spin(unit, value)

  def settle(seconds)
    value = 1
    while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < seconds
      turn = 0
      while (turn += 1) <= 20
        unit = 200 + value % 200
        value = ten(unit, thirty(unit, sixty(unit, value))) + 1
      end
    end
  end
end

puts "ready"
$stdout.flush
Ledger.new.settle(Float(ARGV[0]))
