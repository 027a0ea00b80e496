package cleaner_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"testing"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

// pretendLock stands a plain loop device in for a mapping. A new key is as if the
// device were filled with other bytes.
type pretendLock struct {
	t      *testing.T
	disk   testdisk.Disk
	volume discovery.Volume
	// sameKey leaves the bytes as they are. openErr and renewErr are its answers.
	sameKey           bool
	openErr, renewErr error
	calls             []string
}

func (l *pretendLock) Open(context.Context) (*discovery.Opened, error) {
	if l.openErr != nil {
		return nil, l.openErr
	}
	return discovery.Local().Open(l.volume.Path, l.volume.Identity, discovery.Erase)
}

func (l *pretendLock) note(call string) error { l.calls = append(l.calls, call); return nil }

func (l *pretendLock) Destroy(context.Context) error {
	// No marker is planted this near to the start, where md and LVM keep their labels.
	const head = 64 << 10
	if l.openErr == nil && !bytes.Equal(l.disk.Contents(l.t)[:head], make([]byte, head)) {
		l.t.Error("the volume was closed with labels on it that udev could activate")
	}
	return l.note("destroy")
}

func (l *pretendLock) Commit() error { return l.note("commit") }

func (l *pretendLock) Renew(context.Context) error {
	if l.renewErr == nil && !l.sameKey {
		l.disk.Filled(l.t)
	}
	return l.renewErr
}

func TestDestroyKeyClaimsOnlyWhatItChecked(t *testing.T) {
	full := errors.New("no space for the new key")
	for name, c := range map[string]struct {
		lock      pretendLock
		wantErr   error
		calls     string
		verify    cleaner.Verify
		unchecked bool
	}{
		"a sound disk":                      {calls: "[begin destroy commit]", verify: cleaner.VerifySampled},
		"the markers still read back":       {lock: pretendLock{sameKey: true}, wantErr: cleaner.ErrNotVerified, calls: "[begin destroy]"},
		"a pod has it":                      {lock: pretendLock{openErr: discovery.ErrInUse}, wantErr: discovery.ErrInUse, calls: "[]"},
		"another volume is there":           {lock: pretendLock{openErr: discovery.ErrOtherVolume}, wantErr: discovery.ErrOtherVolume, calls: "[]"},
		"the disk is gone":                  {lock: pretendLock{openErr: cleaner.ErrNoAnswer, renewErr: cleaner.ErrNoAnswer}, calls: "[begin destroy]", verify: cleaner.VerifyNone, unchecked: true},
		"the disk dies in the middle":       {lock: pretendLock{renewErr: cleaner.ErrNoAnswer}, calls: "[begin destroy]", verify: cleaner.VerifyNone, unchecked: true},
		"it is closed, and the node failed": {lock: pretendLock{openErr: cleaner.ErrNoAnswer, renewErr: full}, wantErr: full, calls: "[begin destroy]"},
		"the node, not the disk, failed":    {lock: pretendLock{renewErr: full}, wantErr: full, calls: "[begin destroy]"},
	} {
		t.Run(name, func(t *testing.T) {
			lock := &c.lock
			lock.t, lock.disk = t, testdisk.New(t, 8<<20).Filled(t)
			var err error
			lock.volume, err = discovery.Local().Volume(lock.disk.Path)
			testdisk.Must(t, err)
			order := cleaner.KeyOrder{Volume: lock.volume.Identity, Lock: lock, Begin: func() error { return lock.note("begin") }}
			proof, err := cleaner.DestroyKey(t.Context(), order, cleaner.Plan{})
			report := proof.Report()
			if !errors.Is(err, c.wantErr) || fmt.Sprint(lock.calls) != c.calls || report.Verify != c.verify || (proof.Unchecked() != "") != c.unchecked || proof.Identity().IsZero() != (err != nil) {
				t.Fatalf("got %v after %v, with %+v", err, lock.calls, report)
			}
			if c.verify != cleaner.VerifySampled {
				return
			}
			opened, err := lock.Open(t.Context())
			testdisk.Must(t, err)
			defer opened.Close()
			for depth, want := range map[cleaner.Depth]bool{cleaner.Sample: true, cleaner.Whole: false} {
				if got, err := (cleaner.Inspection{Depth: depth, Encrypted: true}).Run(t.Context(), opened); err != nil || got.Clean != want {
					t.Errorf("at depth %d its noise is %+v, %v", depth, got, err)
				}
			}
		})
	}
}
