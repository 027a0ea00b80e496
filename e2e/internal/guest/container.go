package guest

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/diskwarden/diskwarden/e2e/internal/lab"
	"github.com/diskwarden/diskwarden/e2e/internal/proc"
	"github.com/diskwarden/diskwarden/e2e/internal/sandbox"
	"github.com/diskwarden/diskwarden/e2e/internal/scope"
	"github.com/diskwarden/diskwarden/e2e/internal/tools"
)

// The lab's container images.
const (
	// BusyboxImage is for tenants. Left alone it sleeps, and ends on SIGTERM.
	BusyboxImage = "localhost/busybox:lab"

	AgentRepository = "localhost/diskwarden"
	AgentTag        = "lab" // Also the version that the binary reports.
	AgentImage      = AgentRepository + ":" + AgentTag

	ReleasedTag   = "released"
	ReleasedImage = AgentRepository + ":" + ReleasedTag
)

// ImportAgent builds AgentImage from the checkout's Dockerfile, once for each
// process, and adds it to a joined guest.
func (g *Guest) ImportAgent(t scope.T) {
	t.Helper()
	proc.Need(t, "buildah", "buildah")
	g.Import(t, agentArchive(t))
}

// ImportReleased does the same for ReleasedImage, from the release's own Dockerfile.
func (g *Guest) ImportReleased(t scope.T, release lab.Release) {
	t.Helper()
	proc.Need(t, "buildah", "buildah")
	g.Import(t, buildImage(t, release.Checkout(t), ReleasedTag))
}

var agentArchive = lab.Shared(func(t scope.T) string {
	lab.AgentBinary(t) // Fills the caches.
	return buildImage(t, tools.Checkout(t), AgentTag)
})

// buildImage returns the archive of a checkout's image. The bases are made here,
// from the guest's Debian packages and the host's Go. The host's Go caches keep
// their paths, since those are part of the cache keys.
func buildImage(t scope.T, checkout, tag string) string {
	name := AgentRepository + ":" + tag
	dir := sandbox.Dir(t, "buildah")
	archive := filepath.Join(dir, "diskwarden-"+tag+".tar")
	scope.Must(t, scope.Run(t.Context(), func(t scope.T) {
		store := sandbox.Dir(t, "store")
		buildah := func(args ...string) string {
			return proc.Run(t, "env", slices.Concat([]string{
				"TMPDIR=" + store, "buildah", "--storage-driver=vfs", "--root=" + store + "/root", "--runroot=" + store + "/run",
			}, args)...)
		}
		goEnv := strings.Split(proc.Run(t, "go", "env", "GOROOT", "GOMODCACHE", "GOCACHE"), "\n")
		goRoot, modules, cache := goEnv[0], goEnv[1], goEnv[2]

		base := buildah("from", "scratch")
		buildah("add", "--quiet", base, filepath.Join(image(t), "base.tar"), "/")
		buildah("config", "--env=PATH=/usr/sbin:/usr/bin", base)
		buildah("commit", "--quiet", base, "localhost/base:lab")
		buildah("config", "--env=PATH=/usr/bin:"+goRoot+"/bin", "--env=GOMODCACHE="+modules, "--env=GOCACHE="+cache, "--env=GOPROXY=off", base)
		buildah("commit", "--quiet", "--rm", base, "localhost/golang:lab")
		buildah("bud", "--isolation=chroot", "--pull-never", "--tag="+name,
			"--build-arg=GO_IMAGE=localhost/golang:lab", "--build-arg=BASE_IMAGE=localhost/base:lab", "--build-arg=VERSION="+tag,
			"--volume="+goRoot+":"+goRoot+":ro", "--volume="+modules+":"+modules+":ro", "--volume="+cache+":"+cache,
			checkout)
		buildah("push", "--quiet", name, "docker-archive:"+archive+":"+name)
	}))
	return archive
}

// busyboxArchive writes BusyboxImage in the format of docker save. It is simple
// enough to need no buildah.
func busyboxArchive(t scope.T, busybox string) string {
	t.Helper()
	binary, err := os.ReadFile(busybox)
	scope.Must(t, err)
	files := []tarEntry{{name: "bin/"}, {name: "tmp/"}, {name: "bin/busybox", content: binary}}
	for _, applet := range strings.Fields(proc.Run(t, busybox, "--list")) {
		if applet != "busybox" {
			files = append(files, tarEntry{name: "bin/" + applet, link: "busybox"})
		}
	}
	layer := pack(t, files)
	config := object{
		"architecture": "amd64", "os": "linux",
		"config": object{"Env": []string{"PATH=/bin"}, "Cmd": []string{"sh", "-c", "trap exit TERM; sleep 999999 & wait"}},
		"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256(layer))}},
	}
	manifest := object{"Config": "config.json", "RepoTags": []string{BusyboxImage}, "Layers": []string{"layer.tar"}}
	archive := filepath.Join(sandbox.Dir(t, "busybox"), "busybox.tar")
	scope.Must(t, os.WriteFile(archive, pack(t, []tarEntry{
		{name: "layer.tar", content: layer},
		{name: "config.json", content: []byte(config.String())},
		{name: "manifest.json", content: []byte("[" + manifest.String() + "]")},
	}), 0o644))
	return archive
}

// tarEntry is a file, a symbolic link, or a folder if its name ends in a slash.
type tarEntry struct {
	name, link string
	content    []byte
}

func pack(t scope.T, entries []tarEntry) []byte {
	t.Helper()
	var packed bytes.Buffer
	archive := tar.NewWriter(&packed)
	for _, entry := range entries {
		header := &tar.Header{Name: entry.name, Linkname: entry.link, Mode: 0o755, Size: int64(len(entry.content))}
		if entry.link != "" {
			header.Typeflag = tar.TypeSymlink
		}
		scope.Must(t, archive.WriteHeader(header))
		_, err := archive.Write(entry.content)
		scope.Must(t, err)
	}
	scope.Must(t, archive.Close())
	return packed.Bytes()
}
