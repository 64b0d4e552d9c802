{$mode objfpc}
program Kiln;

type
  TOven = class
    function Heat(Seed: QWord): QWord;
  end;

function TOven.Heat(Seed: QWord): QWord;
var
  Step: LongInt;
begin
  for Step := 1 to 200000000 do
    Seed := Seed * 31 + 1;
  Heat := Seed;
end;

begin
  TOven.Create.Heat(1);
end.
