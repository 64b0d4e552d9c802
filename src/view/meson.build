sources += files(
  'annotate/annotate.c',
  'diff/diff.c',
  'export/firefox.c',
  'export/folded.c',
  'export/frame_types.c',
  'export/otlp.c',
  'export/otlp_dictionary.c',
  'export/pprof.c',
  'export/speedscope.c',
  'export/threads.c',
  'gzip.c',
  'html/history.c',
  'html/html.c',
  'json.c',
  'spelling.c',
  'text/caveats.c',
  'text/exits.c',
  'text/info.c',
  'text/json.c',
  'text/report.c',
  'text/script.c',
  'text/tasks.c',
  'text/waiting.c',
  'tui/draw.c',
  'tui/screen.c',
  'tui/terminal.c',
  'tui/tui.c',
)

page_parts = {
  'vp_page_markup': files('html/page/page.html'),
  'vp_page_style': files('html/page/style.css'),
  'vp_page_script': files('html/page/model.js', 'html/page/paint.js', 'html/page/branches.js', 'html/page/flame.js',
                          'html/page/timeline.js', 'html/page/functions.js', 'html/page/ledger.js',
                          'html/page/account.js', 'html/page/page.js'),
}
foreach name, parts : page_parts
  sources += custom_target(name, input: parts, output: name + '.c', capture: true,
                           command: [find_program('../../scripts/embed-text'), name, '@INPUT@'])
endforeach
