package main

// __attribute__((noinline)) static void c_work(void) { for (volatile int i = 0; i < 300000; i++) {} }
// static volatile int calls;
// __attribute__((noinline)) static void c_entry(void) { c_work(); calls++; }
import "C"

//go:noinline
func callC() { C.c_entry() }

func init() { foreign = callC }
