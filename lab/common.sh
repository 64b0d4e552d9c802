# shellcheck shell=bash
# What the scripts of this folder share. They keep packages in VIRTPROF_CACHE (default: virtprof under
# $XDG_CACHE_HOME or ~/.cache), install nothing on this machine, and need no privilege.
set -euo pipefail

caches=$(realpath -m "${VIRTPROF_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/virtprof}")
mkdir -p "$caches"
tmp=$(mktemp -d)
trap 'rm -rf "$tmp"' EXIT

die() {
    echo "${0##*/}: $*" >&2
    exit 1
}

# is_recent FILE: other suites move on, so what came from them is fetched again after a week.
is_recent() {
    [ -n "$(find "$1" -maxdepth 0 -mtime -7 2>/dev/null)" ]
}

# read_lists [SUITE]: sets `options` for apt-get and apt-cache. They then have state of their own, since this
# machine's lists may be stale. Without a suite, this machine's sources are read. ARCH and KIND=deb-src may be set.
read_lists() {
    local arch=${ARCH:-amd64} mirror base suite
    rm -rf "$tmp/apt"
    mkdir -p "$tmp"/apt/{lists/partial,archives/partial,none}
    : >"$tmp/apt/status"
    options=(-o APT::Sandbox::User="$(id -un)" -o Dir::State::lists="$tmp/apt/lists"
        -o Dir::State::status="$tmp/apt/status" -o Dir::Cache="$tmp/apt" -o Acquire::Languages=none
        -o Acquire::Retries=3 -o APT::Architecture="$arch" -o APT::Architectures="$arch")
    if [ -n "${1-}" ]; then
        # shellcheck disable=SC2016 # apt's own variable
        mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p)
        [ -n "$mirror" ] || die "apt knows no Debian mirror"
        base=${1%-backports} # Backports and experimental only add to another suite.
        for suite in $(printf '%s\n' "$1" "${base/experimental/sid}" | uniq); do
            echo "${KIND:-deb} [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main"
        done >"$tmp/apt/sources.list"
        options+=(-o Dir::Etc::SourceList="$tmp/apt/sources.list" -o Dir::Etc::SourceParts="$tmp/apt/none"
            -o Dir::Etc::PreferencesParts="$tmp/apt/none")
    fi
    apt-get "${options[@]}" -qq --error-on=any update || die "cannot download the package lists; check the network"
    [ -z "${1-}" ] || [ -n "${KIND-}" ] || options+=(-t "$1")
}
