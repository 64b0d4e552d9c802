// busy.js SECONDS: spends its time in compiled code, and in the native code that this calls.
function mix(value) {
  for (let i = 0; i < 100000; i++) value = (value * 31 + (value >>> 7)) | 0;
  return value;
}

function drive(end) {
  const text = JSON.stringify(Array.from({ length: 2000 }, (_, i) => ({ i })));
  let sink = 1;
  while (Date.now() < end) sink = mix(sink + JSON.parse(text).length);
}

drive(Date.now() + Number(process.argv[2]) * 1000);
