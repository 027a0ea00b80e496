//go:build linux

package nvmeadmin

import (
	"bytes"
	"errors"
	"os"
	"slices"
	"testing"
	"time"
	"unsafe"
)

func TestPassthroughHasTheKernelsLayout(t *testing.T) {
	var p passthrough
	got := []uintptr{unsafe.Offsetof(p.namespace), unsafe.Offsetof(p.address), unsafe.Offsetof(p.dataLength), unsafe.Offsetof(p.dword10), unsafe.Offsetof(p.timeoutMS), unsafe.Sizeof(p)}
	if want := []uintptr{4, 24, 36, 40, 64, ioctlAdmin >> 16 & 0x3fff}; !slices.Equal(got, want) {
		t.Errorf("layout is %v, want %v", got, want)
	}
}

func TestHealthLogCommand(t *testing.T) {
	if c := GetLogPage(0x02, make([]byte, 512)); c.Opcode != 0x02 || c.Namespace != 0xffffffff || c.Dword10 != 0x007f0002 {
		t.Errorf("opcode %#x, namespace %#x, dword 10 %#x", c.Opcode, c.Namespace, c.Dword10)
	}
}

// fillPages writes to the command's address as a drive that sends only whole pages does.
func fillPages(t *testing.T, p *passthrough) {
	t.Helper()
	page := os.Getpagesize()
	if p.address%uint64(page) != 0 {
		t.Fatalf("the reply would land at %#x, inside a page", p.address)
	}
	memory, err := os.OpenFile("/proc/self/mem", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	_, err = memory.WriteAt(bytes.Repeat([]byte{0xa5}, (int(p.dataLength)+page-1)/page*page), int64(p.address))
	if err := errors.Join(err, memory.Close()); err != nil {
		t.Fatalf("the reply has no whole pages behind it: %v", err)
	}
}

func TestDriveThatSendsWholePagesOverwritesNothing(t *testing.T) {
	for _, size := range []int{4, 512, 564, 4096, 4100} {
		// The slice starts a page, so that alignment alone would not save what follows it.
		heap := make([]byte, 3*os.Getpagesize())
		heap = heap[-uintptr(unsafe.Pointer(&heap[0]))%uintptr(os.Getpagesize()):]
		err := exchange(GetLogPage(0x02, heap[:size]), func(p *passthrough) error {
			if int(p.dataLength) != size {
				t.Errorf("%d bytes are asked for, want %d", p.dataLength, size)
			}
			fillPages(t, p)
			return nil
		})
		if err != nil || slices.Min(heap[:size]) != 0xa5 {
			t.Errorf("a reply of %d bytes was not copied out: %v", size, err)
		}
		if slices.Max(heap[size:]) != 0 {
			t.Errorf("a reply of %d bytes overwrote its neighbours", size)
		}
	}
}

func TestFailedCommandGivesItsStatusAndNoData(t *testing.T) {
	const internalError = StatusError(0x006)
	data := make([]byte, 512)
	err := exchange(GetLogPage(0x02, data), func(p *passthrough) error {
		fillPages(t, p)
		return internalError
	})
	if !errors.Is(err, internalError) || slices.Max(data) != 0 {
		t.Errorf("got %v, and data that begins %x", err, data[:4])
	}
}

func TestCommandWithoutDataHasNoBuffer(t *testing.T) {
	var sent passthrough
	err := exchange(Command{Opcode: 0x80, Namespace: 1, Dword10: 0x200, Timeout: time.Minute}, func(p *passthrough) error {
		sent = *p
		return nil
	})
	if want := (passthrough{opcode: 0x80, namespace: 1, dword10: 0x200, timeoutMS: 60_000}); err != nil || sent != want {
		t.Errorf("sent %+v, want %+v: %v", sent, want, err)
	}
}
