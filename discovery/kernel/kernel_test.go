//go:build linux

package kernel

import (
	"errors"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"
)

func TestAttributesAreReadAsTheKernelWritesThem(t *testing.T) {
	dir := t.TempDir()
	for text, want := range map[string]int64{"42\n": 42, "0x1f\n": 31, " 7 \x00": 7, "none\n": 0, "": 0} {
		if err := os.WriteFile(dir+"/a", []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		if got := Number(dir, "a"); got != want || Bytes(dir, "a") != text {
			t.Errorf("%q is read as %q, and as the number %d", text, Bytes(dir, "a"), got)
		}
	}
	if Attribute(dir, "missing") != "" || Attribute(dir, ".") != "" || len(Children(dir, "missing")) != 0 {
		t.Error("what cannot be read is not empty")
	}
}

func TestBothWaysToAMountIDAgree(t *testing.T) {
	seen := map[int]bool{}
	for _, path := range []string{"/", "/proc"} {
		dir, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		id, err := MountID("/proc", int(dir.Fd()))
		old, oldErr := mountIDFromProc("/proc", int(dir.Fd()))
		if err := errors.Join(err, oldErr, dir.Close()); err != nil || id != old || seen[id] {
			t.Errorf("%s is on mount %d, or %d by procfs: %v", path, id, old, err)
		}
		seen[id] = true
	}
}

func TestHungCallIsWaitedForOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		release, began := make(chan string), time.Now()
		call := Start(func() string { return <-release })
		for range 3 {
			if _, ok := call.Within(time.Second); ok || time.Since(began) != time.Second {
				t.Fatalf("answered is %t after %s", ok, time.Since(began))
			}
		}
		release <- "late"
		synctest.Wait()
		time.Sleep(time.Hour)
		if answer, ok := call.Within(time.Second); !ok || answer != "late" || call.Elapsed() != time.Second {
			t.Errorf("the answer is %q, %t, after %s", answer, ok, call.Elapsed())
		}
	})
}

func TestEndOfASCSICommand(t *testing.T) {
	var h sgHeader
	if unsafe.Sizeof(uintptr(0)) == 8 && (unsafe.Sizeof(h) != 88 || unsafe.Offsetof(h.status) != 64 || unsafe.Offsetof(h.residue) != 72) {
		t.Error("sg_io_hdr does not have the kernel's layout")
	}
	data, room := []byte{1, 2, 3, 4}, make([]byte, 18)
	for _, h := range []sgHeader{{hostStatus: 3}, {status: 0x08}, {status: 0x02}} {
		if _, _, err := h.reply(data, room); err == nil {
			t.Errorf("%+v passed for success", h)
		}
	}
	for residue, want := range map[int32]int{0: 4, 3: 1, 99: 0, -5: 4} {
		if got, sense, err := (&sgHeader{residue: residue}).reply(data, room); err != nil || len(got) != want || sense != nil {
			t.Errorf("a residue of %d left %v, %v", residue, got, err)
		}
	}
	if _, sense, err := (&sgHeader{status: 2, senseWritten: 200}).reply(data, room); err != nil || len(sense) != len(room) {
		t.Errorf("a check condition gave %v, %v", sense, err)
	}
}

// A command passes for a success only with the status GOOD from a sound adapter.
func FuzzSCSIReply(f *testing.F) {
	f.Add(uint8(0), uint8(0), uint16(0), uint16(0), int32(3), []byte{1, 2, 3, 4})
	f.Add(uint8(2), uint8(200), uint16(0), uint16(8), int32(-5), []byte{})
	f.Fuzz(func(t *testing.T, status, senseWritten uint8, host, driver uint16, residue int32, buffer []byte) {
		h := sgHeader{status: status, senseWritten: senseWritten, hostStatus: host, driverStatus: driver, residue: residue}
		data, sense, err := h.reply(buffer, make([]byte, 64))
		if succeeded := err == nil && len(sense) == 0; succeeded && (host != 0 || status&0x7e != 0) || len(data) > len(buffer) {
			t.Errorf("%+v gives %d of %d bytes, the sense %v and the error %v", h, len(data), len(buffer), sense, err)
		}
	})
}

func FuzzKernelFile(f *testing.F) {
	f.Add("pos:\t0\nmnt_id:\t25\n")
	f.Add("0x1f\n")
	f.Fuzz(func(t *testing.T, text string) {
		proc := t.TempDir()
		dir := proc + "/self/fdinfo"
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/3", []byte(text), 0o600)); err != nil {
			t.Fatal(err)
		}
		if id, err := mountIDFromProc(proc, 3); err == nil && !strings.Contains(text, "mnt_id:") {
			t.Errorf("%q is read as the mount ID %d", text, id)
		}
		if n := Number(dir, "3"); n != 0 && !strings.ContainsAny(text, "0123456789") {
			t.Errorf("%q is read as the number %d", text, n)
		}
	})
}
