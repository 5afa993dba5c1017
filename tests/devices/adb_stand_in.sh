#!/bin/sh
# Plays `adb [-s SERIAL] shell -T COMMAND...` for the phones in $PHONE/devices ("SERIAL STATE" a line). Like the real
# one, it joins the command's words with spaces and escapes nothing, passes the three streams and the exit status on,
# gives 255 when the link is lost, and refuses -T for a phone from before Android 7.
fail() { echo "$1" >&2; exit 1; }

serial=$ANDROID_SERIAL
if [ "$1" = -s ]; then serial=$2; shift 2; fi
[ "$1 $2" = "shell -T" ] || fail "adb: the stand-in does not know: $*"
shift 2

if [ -n "$serial" ]; then
  state=$(awk -v serial="$serial" '$1 == serial { print $2 }' "$PHONE/devices")
  [ -n "$state" ] || fail "adb: device '$serial' not found"
else
  case $(grep -c . "$PHONE/devices") in
    0) fail "adb: no devices/emulators found" ;;
    1) state=$(cut -d' ' -f2 "$PHONE/devices") ;;
    *) fail "adb: more than one device/emulator" ;;
  esac
fi
case $state in
  unauthorized) fail "adb: device unauthorized." ;;
  offline) fail "adb: device offline" ;;
  old) fail "error: device only supports allocating a pty" ;;
esac

command=$(printf %s "$*" | sed "s|/data/local/tmp|$PHONE/home|g")
cd / && env -i PATH="$PHONE/bin:$PHONE_PATH" sh -c "$command" 2> "$PHONE/errors.$$"
status=$?
[ -e "$PHONE/unplugged" ] && exit 255
cat "$PHONE/errors.$$" >&2
exit $status
