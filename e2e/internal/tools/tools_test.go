package tools

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/internal/scope"
)

const widget Tool = "widget"

const program = "#!/bin/sh\necho widget\n"

// release serves one asset and its checksum file, to a machine with no conda.
func release(t *testing.T, name string, asset []byte, checksums string) (store, *atomic.Int32) {
	t.Setenv("PATH", t.TempDir())
	downloads := new(atomic.Int32)
	mux := http.NewServeMux()
	mux.HandleFunc("/sums", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, checksums) })
	mux.HandleFunc("/"+name, func(w http.ResponseWriter, _ *http.Request) {
		downloads.Add(1)
		_, _ = w.Write(asset)
	})
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	pins := map[Tool]pin{widget: {version: "1", url: server.URL + "/" + name, checksums: server.URL + "/sums"}}
	return store{dir: t.TempDir(), pins: pins, logf: t.Logf}, downloads
}

func digest(content []byte) string { return fmt.Sprintf("%x", sha256.Sum256(content)) }

func archive(t *testing.T, name string) []byte {
	var buffer bytes.Buffer
	zipper := gzip.NewWriter(&buffer)
	files := tar.NewWriter(zipper)
	scope.Must(t, files.WriteHeader(&tar.Header{Name: name, Size: int64(len(program))}))
	_, err := files.Write([]byte(program))
	scope.Must(t, errors.Join(err, files.Close(), zipper.Close()))
	return buffer.Bytes()
}

func TestReleaseIsInstalledOnlyIfItsChecksumMatches(t *testing.T) {
	bare, packed, other := []byte(program), archive(t, "widget-1/widget"), archive(t, "README")
	for name, c := range map[string]struct {
		file      string
		asset     []byte
		checksums string
		wantErr   string
	}{
		"binary":            {"widget", bare, digest(bare), ""},
		"archive":           {"w.tar.gz", packed, digest(bare) + "  w.zip\n" + digest(packed) + "  w.tar.gz\n", ""},
		"altered":           {"widget", bare, digest(packed), "has SHA-256"},
		"not listed":        {"w.tar.gz", packed, digest(packed) + "  w.zip\n", "no checksum for w.tar.gz"},
		"empty list":        {"widget", bare, "", "no checksum for widget"},
		"not in an archive": {"w.tar.gz", other, digest(other), "no widget in the archive"},
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := release(t, c.file, c.asset, c.checksums)
			_, err := s.get(t.Context(), widget)
			installed, _ := os.ReadFile(filepath.Join(s.dir, "bin", "widget"))
			if c.wantErr == "" && (err != nil || string(installed) != program) {
				t.Errorf("got %v and %q", err, installed)
			}
			if c.wantErr != "" && (err == nil || !strings.Contains(err.Error(), c.wantErr) || installed != nil) {
				t.Errorf("got %v and %q, want %q and nothing", err, installed, c.wantErr)
			}
		})
	}
}

func TestConcurrentCallersDownloadOnce(t *testing.T) {
	s, downloads := release(t, "widget", []byte(program), digest([]byte(program)))
	var callers sync.WaitGroup
	for range 8 {
		callers.Go(func() {
			if path, err := s.get(t.Context(), widget); err != nil || !exists(path) {
				t.Errorf("got %q, %v", path, err)
			}
		})
	}
	callers.Wait()
	if downloads.Load() != 1 {
		t.Errorf("%d downloads", downloads.Load())
	}
}

func TestPinnedToolIsUsedWhateverIsOnPath(t *testing.T) {
	s, _ := release(t, "widget", []byte(program), digest([]byte(program)))
	scope.Must(t, os.WriteFile(filepath.Join(os.Getenv("PATH"), "widget"), []byte("#!/bin/sh\necho other\n"), 0o755))
	path, err := s.get(t.Context(), widget)
	if got, _ := os.ReadFile(path); err != nil || string(got) != program {
		t.Errorf("got %q, %v, which holds %q", path, err, got)
	}
}

func TestVariablesComeBeforeADownload(t *testing.T) {
	s, downloads := release(t, "widget", nil, "")
	t.Setenv("K8S_BIN", t.TempDir())
	inFolder, named := filepath.Join(os.Getenv("K8S_BIN"), "widget"), filepath.Join(t.TempDir(), "mine")
	for _, want := range []string{inFolder, named} {
		scope.Must(t, os.WriteFile(want, []byte(program), 0o755))
		if got, err := s.get(t.Context(), widget); got != want || downloads.Load() != 0 {
			t.Errorf("got %q, %v after %d downloads, want %q", got, err, downloads.Load(), want)
		}
		t.Setenv("LAB_WIDGET", named)
	}
	t.Setenv("LAB_WIDGET", named+"-typo")
	if _, err := s.get(t.Context(), widget); err == nil || !strings.Contains(err.Error(), "LAB_WIDGET") {
		t.Errorf("a wrong variable gave %v", err)
	}
}
