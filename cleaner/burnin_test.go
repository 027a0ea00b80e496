package cleaner

import (
	"context"
	"errors"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func allowed() error { return nil }

func TestBurnInWritesEveryBlockAndLeavesZeros(t *testing.T) {
	d := testdisk.NewFaulty(t, 8*mib, testdisk.Faults{})
	o := tryWipe(t, d.Path, Plan{BurnIn: allowed, Settings: Settings{Method: MethodSignatures}})
	must(t, o.err)
	want(t, "report", o.Report, Report{"BurnIn+WriteZeroes", LevelClear, VerifyFull, 2 * d.Size, d.Size, 0})
	want(t, "bytes written", d.Written(), 2*d.Size)
	want(t, "progress", o.last, Progress{Step: StepVerifying, Done: 5 * d.Size, Total: 5 * d.Size})
	wantZeros(t, d)
}

func TestBurnInWritesNothingToADiskThatIsNotBlank(t *testing.T) {
	d := testdisk.New(t, 8*mib)
	d.Plant(t, d.Size-3*mib, 512)
	o := tryWipe(t, d.Path, Plan{BurnIn: func() error { return errors.New("it began") }})
	if _, found := errors.AsType[*NotBlankError](o.err); !found || len(o.saved) > 0 {
		t.Errorf("it gives %v and the checkpoints %v", o.err, o.saved)
	}
	want(t, "data left", secretBytes(t, d), 512)
}

func TestBurnInFailsADiskThatMisbehaves(t *testing.T) {
	page := testdisk.Range{From: 5 * mib, To: 5*mib + 4096}
	for name, faults := range map[string]testdisk.Faults{"loses writes": {Drops: page}, "cannot read": {ReadError: page}, "cannot write": {WriteError: page}} {
		o := tryWipe(t, testdisk.NewFaulty(t, 8*mib, faults).Path, Plan{BurnIn: allowed})
		if _, unfit := errors.AsType[*UnfitError](o.err); !unfit {
			t.Errorf("a disk that %s gives %v", name, o.err)
		}
	}
}

func TestInterruptedBurnInTellsItsOwnPatternFromData(t *testing.T) {
	interrupted := func(t *testing.T, at Step) (testdisk.Disk, Plan) {
		d := testdisk.New(t, 64*mib)
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		plan := Plan{BurnIn: allowed, Progress: func(p Progress) {
			if p.Step == at && p.Done > d.Size {
				stop()
			}
		}}
		o := tryWipeWith(t, d.Path, plan, func(v *discovery.Opened, p Plan) (Proof, error) { return Wipe(ctx, v, p) })
		o.failed(t, context.Canceled, "")
		return d, Plan{BurnIn: allowed, Resume: o.saved[len(o.saved)-1]}
	}
	for _, step := range []Step{StepPattern, StepVerifying, StepErasing} {
		t.Run("while "+string(step), func(t *testing.T) {
			d, resumed := interrupted(t, step)
			must(t, tryWipe(t, d.Path, resumed).err)
			wantZeros(t, d)
		})
	}
	t.Run("and someone has written to it", func(t *testing.T) {
		d, resumed := interrupted(t, StepVerifying)
		d.Plant(t, 33*mib, 512)
		tryWipe(t, d.Path, resumed).failed(t, nil, "not blank")
		want(t, "data left", secretBytes(t, d), 512)
	})
	t.Run("and someone has discarded the pattern", func(t *testing.T) {
		d, resumed := interrupted(t, StepVerifying)
		shell(t, "", "blkdiscard -f "+d.Path)
		resumed.Resume.Offset = d.Size
		tryWipe(t, d.Path, resumed).succeeded(t, NoticeRestarted)
	})
}

func TestDiskThatLeavesIsWrittenWhateverItOffers(t *testing.T) {
	for name, plan := range map[string]Plan{
		"Write":     {Settings: Settings{Method: MethodDiscard}},
		"Overwrite": {Settings: Settings{Method: MethodOverwrite}},
		"sh+Write":  {External: Command([]string{"sh", "-c", `blkdiscard -f "$LOCAL_PV_BLKDEVICE"`})},
	} {
		d := testdisk.New(t, 4*mib).Filled(t)
		plan.Settings.Leaving = true
		want(t, "method", tryWipe(t, d.Path, plan).succeeded(t).Method, name)
		wantZeros(t, d)
	}
}
