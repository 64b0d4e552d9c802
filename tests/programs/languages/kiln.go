package main

func heat_up(total int) int {
	for step := 0; step < 200000000; step++ {
		total = total*31 + step
	}
	return total
}

func main() {
	println(heat_up(1))
}
