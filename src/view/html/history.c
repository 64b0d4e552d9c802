#include "view/html/history.h"

#include "base/text.h"

static void put_text(FILE *out, const char *text)
{
    VP_FREED char *printable = vp_text_printable(text ? text : "");
    for (const char *at = printable; *at; at++) {
        if (strchr("<>&\"'", *at))
            fprintf(out, "&#%d;", *at);
        else
            fputc(*at, out);
    }
}

static void put_field(FILE *out, const char *label, const char *name, const char *value, const char *hint)
{
    fprintf(out, "<label>%s <input name=\"%s\" size=\"18\" spellcheck=\"false\" value=\"", label, name);
    put_text(out, value);
    fputs("\" placeholder=\"", out);
    put_text(out, hint);
    fputs("\"></label>\n", out);
}

static void put_form(FILE *out, const struct vp_range_form *form)
{
    fputs("\n<form id=\"history\" action=\"/#\" title=\"10m, 2h, 02:00 or 2026-03-14 02:00, in the server's "
          "zone\">\n",
          out);
    put_field(out, "Since", "since", form->since, form->oldest);
    put_field(out, "until", "until", form->until, "now");
    put_field(out, "Compare with", "old-since", form->old_since, "nothing");
    put_field(out, "until", "old-until", form->old_until, "");
    fputs(
        "<button>Show</button> Last <a href=\"/?since=10m\">10 minutes</a> <a href=\"/?since=1h\">hour</a>\n"
        "<a href=\"/?since=1d\">day</a>\n</form>",
        out);
}

void vp_write_page_with_form(FILE *out, const char *page, const struct vp_range_form *form)
{
    static const char mark[] = "</header>";
    const char *rest = strstr(page, mark);
    rest = rest ? rest + strlen(mark) : page;
    fwrite(page, 1, (size_t)(rest - page), out);
    put_form(out, form);
    fputs(rest, out);
}

void vp_write_error_with_form(FILE *out, const struct vp_err *err, const struct vp_range_form *form)
{
    fputs("<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
          "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src "
          "'none'\">\n<title>virtprof</title>",
          out);
    put_form(out, form);
    fputs("\n<p>", out);
    put_text(out, err->cause);
    fputs("</p>\n<p>", out);
    put_text(out, err->remedy);
    fputs("</p>\n</html>\n", out);
}
