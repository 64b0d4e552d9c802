// busy SECONDS: works on a goroutine's own stack, and on its thread's: in the allocator and the clock.
package main

import (
	"os"
	"strconv"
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

//go:noinline
func descend(depth int, end time.Time) {
	if depth > 0 {
		descend(depth-1, end)
		return
	}
	for time.Now().Before(end) {
		allocate()
		foreign()
		for i := 0; i < 2000; i++ {
			time.Now()
		}
	}
}

func main() {
	seconds, _ := strconv.ParseFloat(os.Args[1], 64)
	descend(2000, time.Now().Add(time.Duration(seconds*1e9)))
}
