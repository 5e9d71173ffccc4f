#!/usr/bin/env bash
# usage: under_wine.sh FOLDER COMMAND...
# Runs the command with VKD_TEST_RUNNERS naming scripts that start FOLDER's runners under Wine.
# Wine's Vulkan needs a display, so call this under xvfb-run.
set -euo pipefail
folder=$(realpath "$1")
shift
export VKD_TEST_RUNNERS=$folder/wine WINEPREFIX=$folder/wine/prefix WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES="mscoree,mshtml="  # or a new prefix asks to download them
mkdir -p "$VKD_TEST_RUNNERS"
for runner in vkd-run vkd-generate; do
  # Wine offers no layers.
  printf '#!/bin/sh\nVKD_VALIDATE=0 exec wine "$(dirname "$0")/../%s.exe" "$@"\n' $runner >"$VKD_TEST_RUNNERS/$runner"
  chmod +x "$VKD_TEST_RUNNERS/$runner"
done
# A server that stays spares each run Wine's start, and holds no pipe of theirs open.
mkdir -p "$WINEPREFIX"
wineserver --persistent
trap 'wineserver --kill' EXIT
wineboot --init >/dev/null 2>&1
# Likewise the desktop, which stays for as long as it has a window.
wine notepad >/dev/null 2>&1 &
sleep 3
"$@"
