package cleaner

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func filledFaulty(t testing.TB, size int64, faults testdisk.Faults) testdisk.Faulty {
	t.Helper()
	d := testdisk.NewFaulty(t, size, testdisk.Faults{})
	d.Filled(t)
	d.Set(faults)
	d.Written()
	return d
}

func TestEveryMethodLeavesZerosAndReportsHonestly(t *testing.T) {
	const size = 9*mib + 4096 // no multiple of a request
	for _, c := range []struct {
		settings Settings
		report   Report
	}{
		{Settings{}, Report{"Unmap", LevelClear, VerifyFull, size, size, 0}},
		{Settings{Method: MethodDiscard}, Report{"Discard", LevelClear, VerifyFull, size, size, 0}},
		{Settings{Method: MethodDiscard, Verify: VerifySampled}, Report{"Discard", LevelClear, VerifyFull, size, size, 0}},
		{Settings{Method: MethodZero, Passes: 2}, Report{"WriteZeroes", LevelClear, VerifyFull, 2 * size, size, 0}},
		{Settings{Method: MethodOverwrite, Passes: 2}, Report{"Overwrite", LevelClear, VerifyFull, 3 * size, size, 0}},
		{Settings{Verify: VerifyNone}, Report{"Unmap", LevelClear, VerifyNone, size, 0, 0}},
		{Settings{Method: MethodDiscard, Verify: VerifyNone}, Report{"Discard", LevelUnverified, VerifyNone, size, 0, 0}},
	} {
		for _, block := range []int{512, 4096} {
			t.Run(fmt.Sprint(c.report.Method, c.report.Verify, block), func(t *testing.T) {
				d := testdisk.NewWithBlock(t, size, block).Filled(t)
				o := tryWipe(t, d.Path, Plan{Settings: c.settings}).succeeded(t)
				wantZeros(t, d)
				want(t, "report", o.Report, c.report)
				want(t, "bytes done", o.last.Done, c.report.BytesWiped+c.report.BytesVerified)
				want(t, "bytes in all", o.last.Total, o.last.Done)
			})
		}
	}
}

func TestOverwriteReallyWritesNoiseBeforeItsZeros(t *testing.T) {
	d := filledFaulty(t, 2*mib, testdisk.Faults{})
	var afterFirstPass []byte
	tryWipe(t, d.Path, Plan{Settings: Settings{Method: MethodOverwrite}, Progress: func(p Progress) {
		if p.Done == d.Size {
			afterFirstPass = d.Contents(t)
		}
	}}).succeeded(t)
	if zeros := bytes.Count(afterFirstPass, []byte{0}); zeros == 0 || zeros > mib/32 || bytes.Contains(afterFirstPass, []byte(testdisk.Secret)) {
		t.Errorf("the first pass left %d zero bytes, or the secret", zeros)
	}
	wantZeros(t, d)
}

func TestTenantsCachedWritesDoNotLandAfterTheWipe(t *testing.T) {
	d := testdisk.New(t, 4*mib)
	tenant, err := os.OpenFile(d.Path, os.O_RDWR, 0)
	must(t, err)
	defer tenant.Close()
	_, err = tenant.WriteAt([]byte(testdisk.Secret), 2*mib)
	must(t, err)
	tryWipe(t, d.Path, Plan{}).succeeded(t)
	must(t, tenant.Sync())
	wantZeros(t, d)
}

func TestDiskThatCannotDiscardIsWritten(t *testing.T) {
	d := filledFaulty(t, 8*mib, testdisk.Faults{})
	tryWipe(t, d.Path, Plan{}).succeeded(t)
	wantZeros(t, d)
}

func TestDiscardThatDoesNotZeroIsFollowedByWrites(t *testing.T) {
	for _, s := range []Settings{{}, {Method: MethodDiscard}, {Verify: VerifySampled}} {
		d := filledFaulty(t, 8*mib, testdisk.Faults{Offload: func() syscall.Errno { return 0 }})
		want(t, "method", tryWipe(t, d.Path, Plan{Settings: s}).succeeded(t, NoticeFellBack).Method, "Write")
		wantZeros(t, d)
	}
}

func TestIOErrorIsReportedAndNotWorkedAround(t *testing.T) {
	bad := testdisk.Range{From: 5 * mib, To: 5*mib + 512}
	t.Run("offload", func(t *testing.T) {
		d := filledFaulty(t, 8*mib, testdisk.Faults{Offload: func() syscall.Errno { return syscall.EIO }})
		tryWipe(t, d.Path, Plan{}).failed(t, syscall.EIO, "cannot unmap")
		want(t, "bytes written by a fallback", d.Written(), 0)
	})
	t.Run("write", func(t *testing.T) {
		d := filledFaulty(t, 8*mib, testdisk.Faults{WriteError: bad})
		tryWipe(t, d.Path, Plan{Settings: Settings{Method: MethodOverwrite}}).failed(t, syscall.EIO, "cannot write 2097152 bytes at byte 4194304")
	})
	t.Run("read", func(t *testing.T) {
		d := filledFaulty(t, 8*mib, testdisk.Faults{ReadError: bad})
		tryWipe(t, d.Path, Plan{}).failed(t, syscall.EIO, "cannot read 2097152 bytes at byte 4194304")
	})
}

func TestOneLostByteFailsVerification(t *testing.T) {
	for _, at := range []int64{0, 3*mib + 77, 4*mib - 1} {
		d := filledFaulty(t, 4*mib, testdisk.Faults{Drops: testdisk.Range{From: at, To: at + 1}})
		tryWipe(t, d.Path, Plan{}).failed(t, ErrNotVerified, fmt.Sprint("at byte ", at))
	}
}

func TestSampledVerificationReadsATenthOrMore(t *testing.T) {
	d := testdisk.New(t, 64*mib).Filled(t)
	o := tryWipe(t, d.Path, Plan{Settings: Settings{Verify: VerifySampled}}).succeeded(t)
	if o.BytesVerified < d.Size/10 || o.BytesVerified > d.Size/5 {
		t.Errorf("read %d of %d bytes", o.BytesVerified, d.Size)
	}
	wantZeros(t, d)
}

func TestSampledVerificationCatchesABrokenEraseOnANearlyEmptyDisk(t *testing.T) {
	for _, c := range []struct {
		faults testdisk.Faults
		err    error
	}{
		{testdisk.Faults{Offload: func() syscall.Errno { return 0 }}, nil},
		{testdisk.Faults{Drops: testdisk.Range{To: 32 * mib}}, ErrNotVerified},
	} {
		d := testdisk.NewFaulty(t, 32*mib, testdisk.Faults{})
		d.Plant(t, 17*mib, 16)
		d.Set(c.faults)
		if o := tryWipe(t, d.Path, Plan{Settings: Settings{Verify: VerifySampled}}); !errors.Is(o.err, c.err) || o.err == nil && secretBytes(t, d) > 0 {
			t.Errorf("error is %v, with %d secret bytes left", o.err, secretBytes(t, d))
		}
	}
}

func TestSignaturesClearsLabelsOnlyAndSaysSo(t *testing.T) {
	const gib = 1 << 30
	d := testdisk.New(t, 1001*gib)
	for _, at := range []int64{0, 64 * mib, gib, 10 * gib, 100 * gib, 1000 * gib, d.Size - 512} {
		d.Plant(t, at, 512)
		want(t, "finding", found(t, d.Path, Sample), fmt.Sprint("data at byte ", at))
		o := tryWipe(t, d.Path, Plan{Settings: Settings{Method: MethodSignatures}}).succeeded(t)
		want(t, "level", o.Level, LevelSignatures)
		want(t, "verification", o.Verify, VerifySampled)
		want(t, "finding", found(t, d.Path, Sample), "")
	}
}

func partitioned(t *testing.T) (d testdisk.Disk, first string) {
	t.Helper()
	d = testdisk.New(t, 8*mib).Filled(t)
	testdisk.Run(t, "", "addpart", d.Path, "1", "2048", "4096")
	testdisk.Run(t, "", "addpart", d.Path, "2", "6144", "4096")
	return d, d.Path + "p1"
}

func TestWipeOfAPartitionStaysInsideIt(t *testing.T) {
	d, first := partitioned(t)
	tryWipe(t, first, Plan{}).succeeded(t)
	want(t, "data left", secretBytes(t, d), 6*mib)
	want(t, "zeros in the partition", bytes.Count(d.Contents(t)[mib:3*mib], []byte{0}), 2*mib)
}

func TestKernelForgetsTheTenantsPartitions(t *testing.T) {
	d, _ := partitioned(t)
	tryWipe(t, d.Path, Plan{}).succeeded(t)
	left, err := filepath.Glob("/sys/block/" + filepath.Base(d.Path) + "/*/partition")
	must(t, err)
	want(t, "partitions", len(left), 0)
}

func TestNothingIsWrittenWithoutEraseAccessOrValidSettings(t *testing.T) {
	d := testdisk.New(t, mib).Filled(t)
	_, err := with(t, d.Path, discovery.Examine, func(v *discovery.Opened) (Proof, error) { return Wipe(t.Context(), v, Plan{}) })
	outcome{err: err}.failed(t, nil, "not opened for erasing")
	tryWipe(t, d.Path, Plan{Settings: Settings{Method: "Burn"}}).failed(t, nil, "Burn")
	want(t, "data left", secretBytes(t, d), d.Size)
}

func TestCancelStopsAWipeThatWaitsForBandwidth(t *testing.T) {
	d := testdisk.New(t, 32*mib).Filled(t)
	limiter := NewLimiter()
	limiter.SetRate(1)
	ctx, cancel := context.WithCancel(t.Context())
	plan := Plan{Settings: Settings{Method: MethodOverwrite}, Limiter: limiter, Progress: func(p Progress) {
		if p.Done > 0 {
			cancel()
		}
	}}
	tryWipeWith(t, d.Path, plan, func(v *discovery.Opened, p Plan) (Proof, error) { return Wipe(ctx, v, p) }).failed(t, context.Canceled, "")
	want(t, "data left", secretBytes(t, d), d.Size-limiterBurst)
}

// slowly lets a small disk take long enough for a checkpoint.
func slowly() *Limiter {
	limiter := NewLimiter()
	limiter.SetRate(8 * mib)
	return limiter
}

func TestVolumeThatChangesDuringTheWipeGetsNoProof(t *testing.T) {
	midway := func(change func()) func(Progress) {
		var once sync.Once
		return func(Progress) { once.Do(change) }
	}
	t.Run("mapped into a pod", func(t *testing.T) {
		d := testdisk.New(t, mib)
		tryWipe(t, d.Path, Plan{Progress: midway(func() { testdisk.Attach(t, d.Path, 512) })}).failed(t, discovery.ErrInUse, "")
	})
	t.Run("mapped early in a long wipe", func(t *testing.T) {
		t.Parallel()
		d := testdisk.New(t, 128*mib).Filled(t)
		plan := Plan{Settings: Settings{Method: MethodOverwrite}, Limiter: slowly(), Progress: midway(func() { testdisk.Attach(t, d.Path, 512) })}
		if tryWipe(t, d.Path, plan).failed(t, discovery.ErrInUse, "stopped"); secretBytes(t, d) == 0 {
			t.Error("the wipe went on")
		}
	})
	t.Run("grown", func(t *testing.T) {
		d := testdisk.New(t, mib)
		tryWipe(t, d.Path, Plan{Progress: midway(func() {
			must(t, os.Truncate(d.Image, 2*mib))
			testdisk.Run(t, "", "losetup", "-c", d.Path)
		})}).failed(t, ErrNotVerified, "went from 1048576 to 2097152 bytes")
	})
}

func TestInterruptedWipe(t *testing.T) {
	t.Parallel()
	const size = 96 * mib
	settings := Settings{Verify: VerifySampled}
	// A full state directory, reported with the errno that also means "this
	// device cannot do that".
	broken := fmt.Errorf("no room: %w", syscall.EOPNOTSUPP)
	first := filledFaulty(t, size, testdisk.Faults{})
	o := tryWipe(t, first.Path, Plan{Settings: settings, Limiter: slowly(), Save: func(Checkpoint) error { return broken }}).failed(t, broken, "checkpoint")
	want(t, "checkpoints tried", len(o.saved), 1)
	checkpoint, stopped := o.saved[0], first.Contents(t)
	if at := checkpoint.Offset; at == 0 || at == size || bytes.Count(stopped[:at], []byte{0}) != int(at) {
		t.Fatalf("checkpoint %+v is not midway, or ahead of the medium", checkpoint)
	}
	asLeft := func(t *testing.T) testdisk.Faulty {
		d := testdisk.NewFaulty(t, size, testdisk.Faults{})
		d.Plant(t, checkpoint.Offset, size-checkpoint.Offset)
		d.Written()
		return d
	}

	t.Run("resumes", func(t *testing.T) {
		d := asLeft(t)
		tryWipe(t, d.Path, Plan{Settings: settings, Resume: checkpoint}).succeeded(t, NoticeResumed)
		if written := d.Written(); written > size-checkpoint.Offset+mib {
			t.Errorf("wrote %d bytes", written)
		}
		wantZeros(t, d)
	})
	t.Run("starts over if the part already done holds data", func(t *testing.T) {
		d := asLeft(t)
		d.Plant(t, 3*mib+512, 16)
		tryWipe(t, d.Path, Plan{Settings: settings, Resume: checkpoint}).succeeded(t, NoticeResumed, NoticeRestarted)
		wantZeros(t, d)
	})
	t.Run("starts over with other settings", func(t *testing.T) {
		d := filledFaulty(t, size, testdisk.Faults{})
		tryWipe(t, d.Path, Plan{Settings: Settings{Verify: VerifyNone}, Resume: checkpoint}).succeeded(t)
		wantZeros(t, d)
	})
	t.Run("ignores a damaged checkpoint", func(t *testing.T) {
		d, damaged := filledFaulty(t, size, testdisk.Faults{}), checkpoint
		damaged.Pass = 7
		tryWipe(t, d.Path, Plan{Settings: settings, Resume: damaged}).succeeded(t)
		wantZeros(t, d)
	})
	t.Run("forgets the checkpoint after a failed read-back", func(t *testing.T) {
		d := asLeft(t)
		d.Set(testdisk.Faults{ReadError: testdisk.Range{From: 3 * mib, To: 3*mib + 512}})
		o := tryWipe(t, d.Path, Plan{Settings: settings, Resume: checkpoint}).failed(t, syscall.EIO, "")
		want(t, "last checkpoint", o.saved[len(o.saved)-1], Checkpoint{})
	})
}

func TestReleasedCheckpointStillResumes(t *testing.T) {
	var c Checkpoint
	must(t, json.Unmarshal([]byte(`{"recipe":"v1 Overwrite 2 Full 4194304","primitive":"Write","pass":1,"offset":1048576}`), &c))
	d := filledFaulty(t, 4*mib, testdisk.Faults{})
	tryWipe(t, d.Path, Plan{Settings: Settings{Method: MethodOverwrite, Passes: 2}, Resume: c}).succeeded(t, NoticeResumed)
	want(t, "bytes written", d.Written(), 7*mib)
	wantZeros(t, d)
}
