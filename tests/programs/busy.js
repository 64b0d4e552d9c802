// busy.js SECONDS: spends that much CPU time in compiled code, and in the native code that this calls.
function mix(value) {
  for (let i = 0; i < 100000; i++) value = (value * 31 + (value >>> 7)) | 0;
  return value;
}

function drive(end) {
  const text = JSON.stringify(Array.from({ length: 2000 }, (_, i) => ({ i })));
  let sink = 1;
  while (process.cpuUsage().user < end) sink = mix(sink + JSON.parse(text).length);
}

drive(process.cpuUsage().user + Number(process.argv[2]) * 1e6);
