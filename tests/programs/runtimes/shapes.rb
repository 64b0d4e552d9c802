# shapes.rb SECONDS: the ways in which methods call one another, in turn, for that much CPU time.

require "stringio"

module Shop
  def self.burn(count = 8000)
    value = 1
    while count > 0
      value = (value * 75 + 74) % 65537 # hot
      count -= 1
    end
    value
  end

  module Mixed
    def mixed = Shop.burn
  end

  class Till
    include Mixed
    @before_its_name = "Other"

    def self.sorted
      [1, 2].sort do
        Shop.burn
        0
      end
    end

    def lines
      StringIO.new("one").each_line { Shop.burn }
    end

    def matched
      "text" =~ /x/
      Shop.burn
    end

    def escaped = -> { Shop.burn }
    def counted(text) = text.count("a-y")
    def nested(depth) = depth > 0 ? nested(depth - 1) + 1 : Shop.burn
    def in_fiber = Shop.burn
    def in_thread = Shop.burn
  end
end

till, text = Shop::Till.new, "x" * 300_000
escaped = till.escaped
nameless = Class.new { def nameless = Shop.burn }.new
fiber = Fiber.new do
  Fiber.yield till.in_fiber while true
end
jobs, done = Queue.new, Queue.new
3.times { Thread.new { sleep } }
Thread.new do
  done << till.in_thread while jobs.pop
end
puts "ready"
$stdout.flush
while Process.clock_gettime(Process::CLOCK_PROCESS_CPUTIME_ID) < Float(ARGV[0])
  Shop::Till.sorted
  till.mixed
  till.lines
  till.matched
  escaped.call
  till.counted(text)
  till.nested(100)
  nameless.nameless
  fiber.resume
  jobs << true
  done.pop
end
