#!/usr/bin/env bash
# usage: debian_root.sh FOLDER ARCHITECTURE SUITE PACKAGE...
# Unpacks Debian's packages into FOLDER, with all that they depend on. SUITE is a name such as sid, or
# "system" for this system's release. They come from the mirror that apt is configured with. apt keeps
# its lists in FOLDER too, so this needs no root and leaves the system's packages alone.
# With "source" as ARCHITECTURE, it unpacks the upstream sources of one package instead.
set -euo pipefail
root=$(realpath -m "$1") architecture=$2 suite=$3
shift 3
request=$(printf '%s\n' "$architecture" "$suite" "$@")
# Nothing is to do if an earlier call asked for all of this.
if [ -e "$root/ready" ] && ! grep -qvxFf "$root/ready" <<<"$request"; then exit 0; fi

release=$(. /etc/os-release && echo "${VERSION_CODENAME:-}")
[ "$suite" != system ] || suite=$release
mirror=$(apt-get indextargets --no-release-info --format '$(RELEASE) $(REPO_URI)' 'Component: main' |
  sed -nE "s/^($release|(old)*stable|testing|unstable|sid) //p" | sed -n 1p) || true
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if [ -z "$mirror" ] || [ ! -e $keyring ]; then
  echo "This needs Debian: apt's sources name no mirror of it." >&2
  exit 1
fi

mkdir -p "$root"/apt/{lists,archives}/partial
touch "$root/apt/status"
kind=deb machine=$architecture
[ "$architecture" != source ] || kind=deb-src machine=$(dpkg --print-architecture)
echo "$kind [signed-by=$keyring] $mirror $suite main" >"$root/apt/sources.list"
apt=(apt-get -qq -o APT::Architecture="$machine" -o APT::Architectures="$machine"
  -o Debug::NoLocking=1 -o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3
  -o Dir::State="$root/apt" -o Dir::Cache="$root/apt" -o Dir::State::status="$root/apt/status"
  -o Dir::Etc::SourceList="$root/apt/sources.list" -o Dir::Etc::SourceParts=-)
echo "Downloading from Debian $suite for $architecture, into $root: $*"
"${apt[@]}" update --error-on=any
if [ "$architecture" = source ]; then
  (cd "$root/apt/archives" && "${apt[@]}" source --download-only "$1")
  tar --extract --strip-components=1 --directory "$root" --file "$root/apt/archives/$1"_*.orig.tar.?z
else
  rm -f "$root"/apt/archives/*.deb
  "${apt[@]}" install --yes --download-only --no-install-recommends "$@"
  for package in "$root"/apt/archives/*.deb; do
    dpkg-deb --extract "$package" "$root"
    dpkg-deb --show "$package"
  done >"$root/versions"
  rm "$root"/apt/archives/*.deb
fi
echo "$request" >"$root/ready"
