package transfer

import (
	"bytes"
	"crypto/rand"
	"os"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// scribble writes noise, so that no place can pass for another.
func scribble(t testing.TB, path string, ranges ...Range) {
	t.Helper()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	must(t, err)
	defer f.Close()
	noise := make([]byte, mib)
	for _, r := range ranges {
		for at := r.From; at < r.To; at += mib {
			_, _ = rand.Read(noise)
			_, err := f.WriteAt(noise[:min(mib, r.To-at)], at)
			must(t, err)
		}
	}
	must(t, f.Sync())
}

func wantBytes(t testing.TB, got, want []byte) {
	t.Helper()
	if !bytes.Equal(got[:len(want)], want) {
		t.Error("the spare does not hold the source's bytes")
	}
}

func TestDeviceIsCopiedOverNoiseWhateverTheSectors(t *testing.T) {
	onBothRoutes(t, func(t *testing.T, copies route) {
		for _, c := range []struct {
			size          int64
			source, spare int
		}{{5*mib + 512, 512, 512}, {5*mib + 512, 512, 4096}, {5*mib + 4096, 4096, 512}} {
			source, spare := testdisk.NewWithBlock(t, c.size, c.source), testdisk.NewWithBlock(t, 8*mib, c.spare).Filled(t)
			scribble(t, source.Path, Range{100, mib + 7}, Range{4*mib + stripe, c.size})
			report := copies.succeeds(t, openPair(t, source.Path, spare.Path), Order{Pass: Final})
			wantBytes(t, spare.Contents(t), source.Contents(t))
			want(t, "BytesCopied", report.BytesCopied, c.size)
			want(t, "BytesVerified", report.BytesVerified, c.size)
		}
	})
}
