package medium

import (
	"bytes"
	"os"
	"slices"
	"testing"

	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// A tenant chooses these bytes. A signature is named only if its magic number is there.
func FuzzSignature(f *testing.F) {
	f.Add([]byte("LUKS\xba\xbe"), uint16(0), uint8(0))
	f.Add([]byte("\x53\xef"), uint16(1080), uint8(255))
	f.Fuzz(func(t *testing.T, data []byte, at uint16, blocks uint8) {
		image := make([]byte, (int(blocks)+1)*512)
		copy(image[int(at)%len(image):], data)
		path := t.TempDir() + "/medium"
		testdisk.Must(t, os.WriteFile(path, image, 0o600))
		file, err := os.Open(path)
		testdisk.Must(t, err)
		defer file.Close()
		m := Medium{Fd: int(file.Fd()), Size: int64(len(image)), Block: 512}
		name := m.Signature(t.Context())
		if name != "" && !slices.ContainsFunc(m.signatures(), func(s signature) bool { return s.name == name && bytes.Contains(image, []byte(s.magic)) }) {
			t.Errorf("%q at byte %d is taken for %s", data, at, name)
		}
	})
}
