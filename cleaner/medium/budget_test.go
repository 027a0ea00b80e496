package medium

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func TestBuffersFitTheTightestCgroup(t *testing.T) {
	for name, c := range map[string]struct {
		groups string
		limits map[string]string
		want   int64
	}{
		"no limit":             {"0::/", map[string]string{"memory.max": "max"}, 16 * mib},
		"own namespace":        {"0::/", map[string]string{"memory.max": "67108864"}, 8 * mib},
		"privileged, pod's":    {"0::/pod/c", map[string]string{"pod/c/memory.max": "max", "pod/memory.max": "33554432"}, 4 * mib},
		"version 1":            {"5:cpu:/x\n4:memory:/pod/c", map[string]string{"memory/memory.limit_in_bytes": "67108864", "x/memory.max": "8"}, 8 * mib},
		"version 1, unlimited": {"4:memory:/", map[string]string{"memory/memory.limit_in_bytes": "9223372036854771712"}, 16 * mib},
	} {
		root := t.TempDir()
		c.limits["7/cgroup"] = c.groups + "\n"
		for file, text := range c.limits {
			testdisk.Must(t, os.MkdirAll(filepath.Dir(root+"/"+file), 0o700))
			testdisk.Must(t, os.WriteFile(root+"/"+file, []byte(text), 0o600))
		}
		testdisk.Must(t, os.Symlink("7", root+"/self"))
		if got := budgetUnder(root, root); got != c.want {
			t.Errorf("%s: the budget is %d, want %d", name, got, c.want)
		}
	}
}

func TestTransfersShareTheBudget(t *testing.T) {
	for count := int64(1); count <= 64; count++ {
		piece := int64(pieceSize(fullBudget, count))
		if piece*inFlight*count > fullBudget || Chunk%piece != 0 || count <= 2 && piece != Chunk {
			t.Errorf("each of %d transfers gets requests of %d bytes", count, piece)
		}
	}
}

func TestScrubZeroesEverythingInSmallPiecesToo(t *testing.T) {
	const size = 3*mib + 512
	transfers.Add(100)
	defer transfers.Add(-100)
	file, err := os.Create(t.TempDir() + "/medium")
	testdisk.Must(t, err)
	defer file.Close()
	for _, at := range []int64{0, page, 3*page - 1, leastPiece - 1, leastPiece, 2 * mib, size - 1} {
		_, err := file.WriteAt([]byte{1}, at)
		testdisk.Must(t, err)
	}
	m := Medium{Fd: int(file.Fd()), Size: size, Block: 512}
	testdisk.Must(t, m.Scrub(t.Context(), m.Whole().All()))
	if data, _ := os.ReadFile(file.Name()); !bytes.Equal(data, make([]byte, size)) {
		t.Errorf("of %d bytes, byte %d is not zero", len(data), bytes.IndexByte(data, 1))
	}
}

// Whatever the limit's file holds, a request has a size that every device takes.
func FuzzMemoryLimit(f *testing.F) {
	f.Add("max\n")
	f.Add("7")
	f.Fuzz(func(t *testing.T, limit string) {
		root := t.TempDir()
		testdisk.Must(t, errors.Join(os.Mkdir(root+"/7", 0o700), os.Symlink("7", root+"/self"),
			os.WriteFile(root+"/7/cgroup", []byte("0::/\n"), 0o600), os.WriteFile(root+"/memory.max", []byte(limit), 0o600)))
		if piece := pieceSize(budgetUnder(root, root), 1); piece < leastPiece || Chunk%piece != 0 {
			t.Errorf("the limit %q gives requests of %d bytes", limit, piece)
		}
	})
}
