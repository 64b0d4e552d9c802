// busy SECONDS: works on a goroutine's own stack, and on its thread's: in the allocator and the clock.
package main

import (
	"os"
	"strconv"
	"syscall"
	"time"
)

var sink []byte
var foreign = func() {}

//go:noinline
func allocate() {
	for i := 0; i < 20; i++ {
		sink = make([]byte, 1<<17)
	}
}

// The CPU time of all threads, so that a busy machine gives as many samples as an idle one.
func used() time.Duration {
	var usage syscall.Rusage
	syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

//go:noinline
func descend(depth int, end time.Duration) {
	if depth > 0 {
		descend(depth-1, end)
		return
	}
	for used() < end {
		allocate()
		foreign()
		for i := 0; i < 2000; i++ {
			time.Now()
		}
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	descend(2000, time.Duration(seconds*1e9))
}
