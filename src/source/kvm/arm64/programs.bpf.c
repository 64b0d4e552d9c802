char licence[] __attribute__((section("license"))) = "GPL";
