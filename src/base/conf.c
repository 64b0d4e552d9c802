#include "base/conf.h"

#include <fcntl.h>
#include <glob.h>

#include "base/file.h"
#include "base/intern.h"
#include "base/text.h"

#define BLANKS " \t\r"

char *vp_conf_read(const char *path, size_t limit, struct vp_err *err)
{
    VP_CLOSED int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY);
    VP_SCOPED(vp_buffer_free) struct vp_buffer bytes = {0};
    ssize_t result = -1;
    while (fd >= 0 && bytes.count <= limit && (result = vp_read_some(fd, &bytes, 64 * VP_KIB)) > 0) {
    }
    if (result != 0) {
        errno = result > 0 ? EFBIG : errno;
        vp_err_set_errno(err, "name a readable text file", "cannot read %s", path);
        return NULL;
    }
    const char *from = vp_buffer_text(&bytes);
    if (strlen(from) != bytes.count)
        return vp_fail_null(err, VP_E_CORRUPT,
                            "save it as UTF-8, or convert it with: iconv -f UTF-16 -t UTF-8",
                            "%s is text in UTF-16, or is not text", path);
    char *text = vp_alloc(bytes.count + 1, 1), *to = text;
    for (; *from; from++) {
        /* Files that were joined have a byte-order mark on a later line, and DOS ends a file with Ctrl-Z. */
        if (vp_starts_with(from, "\xef\xbb\xbf"))
            from += 2;
        else if (*from == '\r' && from[1] != '\n')
            *to++ = '\n';
        else if (*from != '\r' && *from != '\x1a')
            *to++ = *from;
    }
    return text;
}

const char *vp_conf_comment(const char *line, const char *from)
{
    while ((from = strchr(from, '#')) && from > line && !strchr(BLANKS, from[-1]))
        from++;
    return from;
}

/* The closing quote for the one at `text`, which is as long; or NULL. Word processors make the curly ones. */
static const char *closing_quote(const char *text)
{
    static const char *const pairs[][2] = {{"\"", "\""}, {"'", "'"}, {"“", "”"}, {"‘", "’"}};
    for (size_t i = 0; i < VP_COUNT(pairs); i++)
        if (vp_starts_with(text, pairs[i][0]))
            return pairs[i][1];
    return NULL;
}

char *vp_conf_unquote(char *text)
{
    text = vp_trim(text);
    const char *quote = closing_quote(text);
    if (!quote || !vp_ends_with(text + strlen(quote), quote))
        return text;
    text[strlen(text) - strlen(quote)] = 0;
    return text + strlen(quote);
}

/* Where the value's comment may begin: past its quotes, if it has any. NULL if they are not closed. */
static char *past_quotes(char *value)
{
    const char *quote = closing_quote(value);
    if (!quote)
        return value;
    for (char *at = value + strlen(quote); (at = strstr(at, quote));) {
        at += strlen(quote);
        size_t blanks = strspn(at, BLANKS);
        if (!at[blanks] || (blanks > 0 && strchr("#;", at[blanks])))
            return at;
    }
    return NULL;
}

bool vp_conf_split(char *line, struct vp_setting *out, struct vp_err *err)
{
    line = vp_trim(line);
    *out = (struct vp_setting){"", NULL};
    if (strchr("#;", *line))
        return true;
    char *name_end = line + 1 + strcspn(line + 1, BLANKS "="), *value = name_end + strspn(name_end, BLANKS);
    bool has_sign = *value == '=';
    value += has_sign;
    value += strspn(value, BLANKS);
    char *end = past_quotes(value);
    if (!end)
        return vp_fail(err, VP_E_USAGE, "put quotes around the whole value, or none",
                       "a value begins with a quote, but does not end with it");
    /* INI files begin a comment with a semicolon. */
    char *comment = (char *)vp_conf_comment(line, end), *semicolon = strstr(end - 1, " ;");
    if (comment)
        *comment = 0;
    if (semicolon)
        semicolon[1] = 0;
    *name_end = 0;
    *out = (struct vp_setting){line, has_sign || *value ? vp_conf_unquote(value) : NULL};
    return true;
}

const char *vp_expand_home(const char *path)
{
    static struct vp_intern kept;
    if (*path != '~' && *path != '$')
        return path;
    const char *rest = strchrnul(path, '/');
    VP_FREED char *first = vp_format("%.*s", (int)(rest - path), path);
    bool own = strcmp(first, "~") == 0 || strcmp(first, "$HOME") == 0 || strcmp(first, "${HOME}") == 0;
    const char *home = getenv("HOME");
    glob_t found = {0};
    /* A service has no HOME. glob asks the user database, in a static program too. */
    if (own ? !home || !*home : *first == '~' && !strpbrk(first, "*?[\\")) {
        const char *pattern = !own ? first : geteuid() == 0 ? "~root" : "~";
        home = glob(pattern, GLOB_TILDE_CHECK, NULL, &found) == 0 ? found.gl_pathv[0] : NULL;
    } else if (!own) {
        return path;
    }
    VP_FREED char *whole = home ? vp_format("%s%s", home, rest) : NULL;
    globfree(&found);
    return whole ? vp_intern_string(&kept, whole) : path;
}
