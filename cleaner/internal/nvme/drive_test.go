//go:build vm

package nvme

import (
	"errors"
	"flag"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
)

var (
	crowded = flag.String("crowded", "", "namespace 2 of a drive that also has namespace 1")
	alone   = flag.String("alone", "", "the only namespace of a drive")
)

// sweeping is a real drive that is made to say that its Format has these FNA
// bits. It lets no command but Identify through.
type sweeping struct {
	nvmeadmin.Device
	fna byte
}

func (s sweeping) Admin(c nvmeadmin.Command) error {
	if c.Opcode != opIdentify {
		return errors.New("this test only identifies")
	}
	err := s.Device.Admin(c)
	if c.Dword10 == cnsController {
		c.Data[atFNA] |= s.fna
	}
	return err
}

func TestFormatOfAllNamespacesOnADrive(t *testing.T) {
	if *crowded == "" {
		t.Skip("e2e/vm runs this in its guest")
	}
	if cmdline, err := os.ReadFile("/proc/cmdline"); err != nil || !slices.Contains(strings.Fields(string(cmdline)), "diskwarden_lab=guest") {
		t.Fatal("this test opens real drives, so it runs only in the lab's guest; use make test-vm")
	}
	prepare := func(path string, fna byte) error {
		device, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer device.Close()
		_, err = Format(sweeping{nvmeadmin.Device(device.Fd()), fna})
		return err
	}
	for _, fna := range []byte{formatsAll, erasesAll} {
		if err := prepare(*crowded, fna); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "also erase namespace 1") {
			t.Errorf("FNA %#x beside another namespace: %v", fna, err)
		}
		if err := prepare(*alone, fna); err != nil {
			t.Errorf("FNA %#x on the only namespace: %v", fna, err)
		}
	}
}
