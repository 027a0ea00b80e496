#!/bin/bash
# Prints the licences of all third-party code that a command links, for the
# platform in GOOS and GOARCH. It reads only the module cache and GOROOT.
# usage: notices.sh ./cmd/NAME
set -euo pipefail
shopt -s nullglob nocaseglob
export LC_ALL=C CGO_ENABLED=0

# section TITLE ROOT PACKAGE_DIR...
# A module may keep a fork under another licence, so each folder from a linked
# package up to the module's root is searched.
section() {
	local title=$1 root=$2 dir file files=()
	shift 2
	for dir; do
		while [[ $dir/ == "$root"/* ]]; do
			for file in "$dir"/{licen[cs]e,copying,notice,patents}*; do
				[[ ! -f $file || $file == *.go ]] || files+=("$file")
			done
			dir=${dir%/*}
		done
	done
	if [[ ${files[*]^^} != *"${root^^}"/@(LICEN[CS]E|COPYING)* ]]; then
		echo "$title has no licence file in $root; find out its terms before you distribute it" >&2
		exit 1
	fi
	printf '\n======== %s\n' "$title"
	printf '%s\n' "${files[@]}" | sort -u | while read -r file; do
		printf '\n-------- %s\n\n' "${file#"$root"/}"
		cat "$file"
	done
}

packages=$(go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Version}}	{{.Dir}}	{{$.Dir}}{{end}}{{end}}' "$1" | sort)

echo "${1##*/} is under the Apache License 2.0. It includes the software below, under these terms."
if [[ $packages == *'github.com/anatol/smart.go '* ]]; then
	cat <<-'END'

		======== The drive database of smartmontools

		This program includes a table of drive models and ATA attribute names that
		github.com/anatol/smart.go generates from drivedb.h of smartmontools,
		https://www.smartmontools.org. That file is the copyright of Philip Williams,
		Bruce Allen and Christian Franke, and is licensed under GPL-2.0-or-later.
		Version 3 of that licence is at https://www.gnu.org/licenses/gpl-3.0.txt, and on
		Debian in /usr/share/common-licenses/GPL-3. The source of this program is at
		https://github.com/diskwarden/diskwarden, and its go.mod names the source of the rest.
	END
fi
goroot=$(go env GOROOT)
# Some distributions keep Go's licence elsewhere.
if [[ -f $goroot/LICENSE ]]; then
	section "Go $(go env GOVERSION)" "$goroot" "$goroot"
else
	printf '\n======== Go %s\n\nCopyright The Go Authors, under BSD-3-Clause: https://go.dev/LICENSE\n' "$(go env GOVERSION)"
fi
cut -f 1,2 <<<"$packages" | uniq | while IFS=$'\t' read -r module root; do
	mapfile -t dirs < <(grep -F "$module	$root	" <<<"$packages" | cut -f 3)
	section "$module" "$root" "${dirs[@]}"
done
