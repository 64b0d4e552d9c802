# words.pl SECONDS: counts and sorts made-up words for that much CPU time.
my $seconds = shift // 1e9;
while ((times)[0] < $seconds) {
    my %seen;
    my $text = join ' ', map { sprintf 'w%x', $_ * 7919 % 5003 } 1 .. 20000;
    $seen{$1}++ while $text =~ /(\w+)/g;
    my @ranked = sort { $seen{$b} <=> $seen{$a} or $a cmp $b } keys %seen;
}
