// Writes cpu.pb.gz and heap.pb.gz with Go's own profiler.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [64][]byte

func mix(value int) int { return value*value + 12345 }

//go:noinline
func work(value int) int {
	for i := 0; i < 200000000; i++ {
		value = mix(value)
		if i%10000 == 0 {
			kept[value&63] = make([]byte, 4096)
		}
	}
	return value
}

func main() {
	cpu, _ := os.Create("cpu.pb.gz")
	heap, _ := os.Create("heap.pb.gz")
	pprof.StartCPUProfile(cpu)
	work(len(os.Args))
	pprof.StopCPUProfile()
	runtime.GC()
	pprof.WriteHeapProfile(heap)
}
