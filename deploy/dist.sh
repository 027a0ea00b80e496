#!/bin/bash
# Builds a release. make dist calls it.
# usage: dist.sh OUT VERSION HELM GO_FLAGS OS_ARCH...
set -euo pipefail
out=$1 version=$2 helm=$3
read -ra flags <<<"$4"
shift 4

stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir "$stage/release"
stamp=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || echo 0)}

# archive COMMAND OS_ARCH
archive() {
	local dir=$stage/$1_$2
	echo "building $1 for $2"
	install -D -m 644 LICENSE "$dir/LICENSE"
	CGO_ENABLED=0 GOOS=${2%_*} GOARCH=${2#*_} go build "${flags[@]}" -ldflags "-s -w -X main.version=$version" -o "$dir/" "./cmd/$1"
	GOOS=${2%_*} GOARCH=${2#*_} deploy/notices.sh "./cmd/$1" >"$dir/THIRD_PARTY_NOTICES"
	(cd "$dir" && tar --create --owner=0 --group=0 --numeric-owner --mtime="@$stamp" -- *) | gzip -n >"$stage/release/$1_${version#v}_$2.tar.gz"
}

for platform; do
	[[ $platform != linux_* ]] || archive diskwarden "$platform"
	archive kubectl-diskwarden "$platform"
done

# A chart's version must be semantic, which an untagged commit's is not.
chart_version=0.0.0-g${version//[^0-9A-Za-z-]/-}
[[ ! $version =~ ^v?([0-9]+\.[0-9]+\.[0-9]+(-.+)?)$ ]] || chart_version=${BASH_REMATCH[1]}
"$helm" package deploy/chart --version "$chart_version" --app-version "$version" --destination "$stage/release" >/dev/null

# The manifest for krew, if every archive that it names was built.
krew=$(sed -e '/^#/d' -e "s/\${VERSION}/${version#v}/g" deploy/krew/diskwarden.yaml)
for platform; do
	sum=$(sha256sum <"$stage/release/kubectl-diskwarden_${version#v}_$platform.tar.gz")
	krew=${krew//"\${SHA256_$platform}"/${sum%% *}}
done
[[ $krew == *'${'* ]] || echo "$krew" >"$stage/release/diskwarden.yaml"

(cd "$stage/release" && sha256sum -- * >"$stage/checksums.txt")
mkdir -p "$out"
mv "$stage"/release/* "$stage/checksums.txt" "$out"
cat "$out/checksums.txt"
