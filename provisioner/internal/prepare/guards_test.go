package prepare

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/usage"
)

func TestMain(m *testing.M) { testdisk.Main(m) }

// pretendTool stands in for each program, as the kernel may have neither device-mapper
// nor md. It notes its arguments. Its luksFormat writes a label and the word "new".
const pretendTool = `#!/bin/bash
echo "${0##*/} $*" >>${0%/*}/calls
[[ $* == *luksFormat* ]] || exit 0
target=${!#}
put() { dd of=${target/self/$$} bs=1 seek=$1 conv=notrunc status=none; }
if [ -e ${0%/*}/crash ]; then head -c 8192 /dev/zero | put 0; exit 1; fi
[[ $* =~ --uuid=([^ ]*) ]]
printf 'LUKS\xba\xbe' | put 0
printf %s ${BASH_REMATCH[1]} | put 168
printf new | put 32768
`

// bench is a job on a layout of one loop device, and that job's Guard.
type bench struct {
	*job
	t      *testing.T
	disk   testdisk.Disk
	device *discovery.BlockDevice
	volume layout.Volume
	tools  string
	// refusal is the answer to MayWrite.
	refusal error
}

func (b *bench) MayWrite(context.Context, layout.Intent) error    { return b.refusal }
func (*bench) Taking(intent layout.Intent) (layout.Intent, error) { return intent, nil }
func (*bench) Made(layout.Intent, layout.Volume, discovery.Identity, usage.Evidence) error {
	return nil
}
func (*bench) Freed(intent layout.Intent, _ Freed) (layout.Intent, error) { return intent, nil }

// order stores an intent, and gives it to the job.
func (b *bench) order(intent layout.Intent) {
	b.intent, b.guard = intent, b
	testdisk.Must(b.t, b.intend(b.state, &intent))
}
func newBench(t *testing.T, shape layout.Shape, stage layout.Stage) *bench {
	b := &bench{t: t, disk: testdisk.New(t, 16*testdisk.MiB), tools: t.TempDir()}
	for _, tool := range []string{"cryptsetup", "dmsetup", "mdadm", "sfdisk", "partx"} {
		testdisk.Must(t, os.WriteFile(b.tools+"/"+tool, []byte(pretendTool), 0o700))
	}
	t.Setenv("PATH", b.tools+":"+os.Getenv("PATH"))
	found, err := discovery.Local().Volume(b.disk.Path)
	testdisk.Must(t, err)
	m, err := Open(Options{
		Host: discovery.Local(), StateDir: t.TempDir(), LinkDir: t.TempDir(), Log: slog.New(slog.DiscardHandler),
		Changed: func() {}, Go: func(func(context.Context)) {},
	})
	testdisk.Must(t, err)
	l := layout.Layout{ID: uuid.New(), Dir: "/mnt", Shape: shape, Members: []discovery.Identity{found.Identity}, PriorContents: layout.Zeros}
	m.add(stored{Layout: l, Stage: stage})
	b.job, b.device, b.volume = &job{Manager: m, state: m.layouts[l.ID], Layout: l, stage: stage}, found.Device, l.Volumes()[0]
	b.order(layout.Intent{Work: layout.Build})
	return b
}

func (b *bench) calls() string {
	text, _ := os.ReadFile(b.tools + "/calls") // there is none before the first call
	return string(text)
}

func labelled(b *bench) {
	f, err := os.OpenFile(b.disk.Path, os.O_WRONLY|os.O_SYNC, 0)
	testdisk.Must(b.t, err)
	_, err = f.Write(headWith(memberLabel(b.Layout, b.device)))
	testdisk.Must(b.t, errors.Join(err, f.Close()))
}

func blankDisk(*bench)      {}
func foreignLabel(b *bench) { b.disk.Plant(b.t, 0, 512) }

// dataAfterTheHead is where btrfs has its superblock.
func dataAfterTheHead(b *bench) { b.disk.Plant(b.t, 64<<10, 4096) }

func dataAtTheEnd(b *bench) { b.disk.Plant(b.t, b.device.Size-4096, 4096) }

var encrypted = layout.Shape{Encrypt: true}

// In each case an earlier try has left its new key behind.
func TestOnlyAnEmptyOrLabelledDiskIsFormatted(t *testing.T) {
	for name, c := range map[string]struct {
		stage     layout.Stage
		setUp     func(*bench)
		formatted bool
	}{
		"planned, and blank":               {layout.Planned, blankDisk, true},
		"planned, and paused":              {layout.Planned, func(b *bench) { b.refusal = errors.New("paused") }, false},
		"planned, in a restored directory": {layout.Planned, labelled, false},
		"planned, and written to since":    {layout.Planned, dataAtTheEnd, false},
		"resumed on our label":             {layout.Building, labelled, true},
		"resumed on another label":         {layout.Building, foreignLabel, false},
		"resumed on data":                  {layout.Building, dataAfterTheHead, false},
		"renewed on our label":             {layout.Built, labelled, true},
		"renewed on another label":         {layout.Built, foreignLabel, false},
		"renewed on data":                  {layout.Built, dataAfterTheHead, false},
		"renewed while a pod maps it":      {layout.Built, func(b *bench) { labelled(b); testdisk.Attach(b.t, b.disk.Path, 512) }, false},
		"renewed, and cryptsetup dies":     {layout.Built, func(b *bench) { labelled(b); testdisk.Must(b.t, os.WriteFile(b.tools+"/crash", nil, 0o600)) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, encrypted, c.stage)
			c.setUp(b)
			testdisk.Must(t, b.keys.draft(b.volume))
			before := b.disk.Contents(t)
			d, err := b.look()
			testdisk.Must(t, err)
			if c.stage == layout.Built {
				err = b.encrypt(t.Context(), d, b.volume)
			} else {
				err = b.build(t.Context())
			}
			after := b.disk.Contents(t)
			if formatted := luksLabel(b.volume).in(after) && bytes.HasPrefix(after[32768:], []byte("new")); formatted != c.formatted || !formatted && !bytes.Equal(before, after) {
				t.Errorf("formatted is %t and unchanged is %t, after: %v", formatted, bytes.Equal(before, after), err)
			}
		})
	}
}

func TestABuildLeavesADiskWithAnotherLabelAlone(t *testing.T) {
	for name, shape := range map[string]layout.Shape{"stripe": {Stripe: true}, "partitions": {Partitions: 2}, "encrypt": encrypted} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, shape, layout.Building)
			foreignLabel(b)
			err := b.build(t.Context())
			if wrote := strings.Contains(b.calls(), "mdadm") || strings.Contains(b.calls(), "sfdisk") || strings.Contains(b.calls(), "luksFormat"); wrote || b.state.found != layout.Foreign {
				t.Errorf("it gives %v, after: %s", err, b.calls())
			}
		})
	}
}

func TestAResumedBuildSamplesWhatItHasMade(t *testing.T) {
	for name, write := range map[string]func(*bench, devices) error{
		"a table on the array": func(b *bench, d devices) error {
			b.Stripe, b.Partitions = true, 1
			_, err := b.partition(b.t.Context(), d)
			return err
		},
		"a header on a partition": func(b *bench, d devices) error { return b.makeVolume(b.t.Context(), d, b.volume) },
	} {
		t.Run(name, func(t *testing.T) {
			// The loop device stands for the array or the partition.
			b := newBench(t, encrypted, layout.Building)
			b.resumed = true
			dataAfterTheHead(b)
			d, err := b.look()
			testdisk.Must(t, err)
			if err := write(b, d); b.state.found != layout.Foreign || b.calls() != "" {
				t.Errorf("it gives %v, after: %s", err, b.calls())
			}
		})
	}
}

func TestTakingApartErasesOnlyOurLabelAndOnlyWhenTold(t *testing.T) {
	for name, c := range map[string]struct {
		setUp                     func(*bench)
		erase, unchanged, keyKept bool
	}{
		"empty":            {labelled, true, false, false},
		"with data":        {labelled, false, true, true},
		"someone else's":   {foreignLabel, true, true, false},
		"a PV has come up": {func(b *bench) { labelled(b); b.refusal = errors.New("a PV is on its disks") }, true, true, true},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, encrypted, layout.Built)
			c.setUp(b)
			testdisk.Must(t, errors.Join(b.keys.draft(b.volume), b.keys.commit(b.volume)))
			before := b.disk.Contents(t)
			b.order(layout.Intent{Work: layout.TakeApart, Ending: layout.Ending{Erase: c.erase}})
			err := b.takeApart(t.Context())
			if unchanged, key := bytes.Equal(before, b.disk.Contents(t)), b.Key(b.volume); !errors.Is(err, b.refusal) || unchanged != c.unchanged || (key == layout.KeyKept) != c.keyKept {
				t.Errorf("unchanged is %t and the key is %s, after: %v", unchanged, key, err)
			}
		})
	}
}

func TestAVolumeWithoutItsKeyIsErasedOnlyIfApprovedAndFree(t *testing.T) {
	for name, c := range map[string]struct{ approved, mapped, erased bool }{
		"not approved":       {},
		"approved":           {approved: true, erased: true},
		"approved, but busy": {approved: true, mapped: true},
	} {
		b := newBench(t, encrypted, layout.Built)
		if labelled(b); c.mapped {
			testdisk.Attach(t, b.disk.Path, 512)
		}
		_, err := b.Erase(t.Context(), Erasure{Volume: b.volume, Identity: b.device.Identity(), Approved: c.approved, Begin: func() error { return nil }})
		if erased := strings.Contains(b.calls(), " erase "); erased != c.erased || !erased && b.Key(b.volume) != layout.KeyMissing {
			t.Errorf("%s: the key is %s, and it gives %v, after: %s", name, b.Key(b.volume), err, b.calls())
		}
	}
}

func TestADiskWithoutOurLabelIsNotOpened(t *testing.T) {
	b := newBench(t, layout.Shape{Stripe: true}, layout.Built)
	foreignLabel(b)
	if err := b.assemble(t.Context()); err == nil || b.state.found != layout.Foreign || b.calls() != "" {
		t.Errorf("it gives %v, after: %s", err, b.calls())
	}
}

func TestOnlyOurOwnArrayIsStopped(t *testing.T) {
	b := newBench(t, layout.Shape{Stripe: true}, layout.Built)
	array := func(id string, below *discovery.BlockDevice) *discovery.BlockDevice {
		return &discovery.BlockDevice{Name: "md127", Kind: discovery.KindRAID, Region: discovery.Region{Disk: discovery.DiskID{MDUUID: id}}, Below: []*discovery.BlockDevice{below}}
	}
	d := devices{Layout: b.Layout, members: []*discovery.BlockDevice{b.device}}
	ours := func(a *discovery.BlockDevice) bool { return d.isOurArray(a) && !b.madeByOthers(a) }
	if ours(array("", b.device)) {
		t.Error("someone else's array on our disk is taken for ours")
	}
	labelled(b)
	if !ours(array("", b.device)) || !ours(array(b.ID.String(), b.device)) {
		t.Error("our own array is not recognised")
	}
	if ours(array(uuid.NewString(), b.device)) || ours(array(b.ID.String(), &discovery.BlockDevice{})) {
		t.Error("an array with another UUID, or on a copy of our disk, is taken for ours")
	}
	if err := b.stop(t.Context(), array(b.ID.String(), b.device)); err != nil || b.calls() != "" {
		t.Errorf("an array that has gone since the inventory gives %v, after: %s", err, b.calls())
	}
}

func TestAMappingIsKnownByItsUUID(t *testing.T) {
	b := newBench(t, encrypted, layout.Built)
	mapping := func(name string) *discovery.BlockDevice {
		return &discovery.BlockDevice{Kind: discovery.KindMapper, Region: discovery.Region{Disk: discovery.DiskID{DMUUID: mappingPrefix(b.volume) + name}}}
	}
	own := mapping(b.volume.Name())
	if err := luksClose(t.Context(), b.volume, own); err != nil || !strings.HasSuffix(b.calls(), " --uuid="+own.Disk.DMUUID+"\n") {
		t.Errorf("closing gives %v, after: %s", err, b.calls())
	}
	d := devices{Layout: b.Layout, inventory: &discovery.Inventory{Devices: []*discovery.BlockDevice{mapping("by-hand")}}}
	if err := d.keyUnused(b.volume); !errors.Is(err, discovery.ErrInUse) {
		t.Errorf("a mapping under another name gives %v", err)
	}
}

func TestAScanRestoresALayoutsFile(t *testing.T) {
	b := newBench(t, encrypted, layout.Building)
	path, none := b.store.path(b.ID), func(layout.Layout) string { return "" }
	for _, step := range []struct {
		harm func() error
		want layout.Stage
	}{
		{func() error { return nil }, layout.Building},
		{func() error { return os.Remove(path) }, layout.Building},
		{func() error { return os.WriteFile(path, []byte("{}"), 0o600) }, layout.Building},
		{func() error { b.Recall(b.Layout); return nil }, layout.Built},
	} {
		testdisk.Must(t, step.harm())
		for range 3 {
			inventory, err := b.Host.Inventory()
			testdisk.Must(t, err)
			b.Survey(Scan{Inventory: inventory, Began: time.Now()}, &Links{MountDir: none, Contested: none})
		}
		if all, err := b.store.load(b.Log); err != nil || len(all) != 1 || all[0].Stage != step.want {
			t.Fatalf("the directory has %+v (%v), want a layout that is %s", all, err, step.want)
		}
	}
}

// The state directory was restored to a stripe that has since lost a disk, and been replaced.
func TestABrokenLayoutGivesWayToThatOfAPVOnlyIfItsLabelIsGone(t *testing.T) {
	for name, c := range map[string]struct {
		survivor func(*bench)
		givesWay bool
	}{"another label": {foreignLabel, true}, "its own label": {labelled, false}, "blank": {blankDisk, false}} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, layout.Shape{Stripe: true}, layout.Built)
			c.survivor(b)
			ofPV := b.Layout
			ofPV.ID, ofPV.Shape = uuid.New(), encrypted
			b.state.Members = append(b.state.Members, discovery.Identity{Region: discovery.Region{Disk: discovery.DiskID{WWID: "naa.gone"}}})
			var jobs []func(context.Context)
			b.Go = func(work func(context.Context)) { jobs = append(jobs, work) }
			none := func(layout.Layout) string { return "" }
			for range 3 {
				for _, work := range jobs {
					work(t.Context())
				}
				jobs = nil
				inventory, err := b.Host.Inventory()
				testdisk.Must(t, err)
				b.Recall(ofPV)
				b.Survey(Scan{Inventory: inventory, Began: time.Now()}, &Links{MountDir: none, Contested: none})
			}
			if recalled := b.layouts[ofPV.ID] != nil; recalled != c.givesWay || len(b.layouts) != 1 {
				t.Errorf("the PV's layout is recalled: %v, among %d", recalled, len(b.layouts))
			}
			if !c.givesWay && len(jobs) > 0 {
				t.Error("the labels are read at every scan")
			}
		})
	}
}

func TestAChallengeAlsoFindsThatAllDisksAreBlank(t *testing.T) {
	b := newBench(t, encrypted, layout.Built)
	if err := b.answerChallenge(t.Context()); err != nil || !b.state.answered || b.state.found != layout.Blank {
		t.Errorf("it gives %v, and finds %q", err, b.state.found)
	}
}

func TestAChallengeEndsWithItsPV(t *testing.T) {
	b := newBench(t, layout.Shape{Stripe: true}, layout.Built)
	ofPV := b.Layout
	ofPV.ID, ofPV.Shape = uuid.New(), encrypted
	jobs := 0
	b.Go = func(func(context.Context)) { jobs++ }
	b.Recall(ofPV)
	for range 2 {
		b.challenge(b.state)
		b.state.turn = make(chan struct{}, 1)
	}
	if jobs != 1 {
		t.Errorf("one recall has the labels read %d times", jobs)
	}
}

func TestATableWithoutItsProtectiveMBRIsWrittenAgain(t *testing.T) {
	b := newBench(t, layout.Shape{Partitions: 2}, layout.Building)
	b.PartitionBytes = b.PartitionSize(b.device.Size)
	labelled(b)
	d, err := b.look()
	testdisk.Must(t, err)
	if _, err := b.partition(t.Context(), d); !strings.HasPrefix(b.calls(), "sfdisk") {
		t.Errorf("it gives %v, after: %s", err, b.calls())
	}
}

func TestAnOpenInBetweenDoesNotEndTheBackOff(t *testing.T) {
	b := newBench(t, encrypted, layout.Built)
	var work func(context.Context)
	b.Go = func(job func(context.Context)) { work = job }
	b.start(b.state, takingApart, func(*job, context.Context) error { return errors.New("busy") })
	work(t.Context())
	b.state.ended = time.Time{}
	b.start(b.state, opening, func(*job, context.Context) error { return nil })
	if work(t.Context()); !b.state.busy() || b.state.failure != nil {
		t.Errorf("the next try may begin at once, or the open gave %v", b.state.failure)
	}
}

func TestABuildThatDiesInsideSfdiskIsResumed(t *testing.T) {
	b := newBench(t, layout.Shape{Partitions: 2}, layout.Planned)
	// sfdisk begins with the table's copy at the end of the disk.
	dying := "#!/bin/bash\necho sfdisk >>${0%/*}/calls\necho entries | dd of=${!#} bs=4k seek=4091 conv=fsync status=none\nexit 1\n"
	testdisk.Must(t, os.WriteFile(b.tools+"/sfdisk", []byte(dying), 0o700))
	for range 2 {
		if err := b.build(t.Context()); err == nil || b.state.found != "" {
			t.Fatalf("the disk is %q, after: %v", b.state.found, err)
		}
	}
	if b.calls() != "sfdisk\nsfdisk\n" {
		t.Errorf("the calls are: %s", b.calls())
	}
}

func TestUdevIsLockedOutOnlyWhileMdadmRuns(t *testing.T) {
	b := newBench(t, layout.Shape{Stripe: true}, layout.Building)
	testdisk.Must(t, os.WriteFile(b.tools+"/mdadm", []byte("#!/bin/bash\n! flock --shared --nonblock ${!#} true\n"), 0o700))
	testdisk.Must(t, b.createArray(t.Context(), []*discovery.BlockDevice{b.device}))
	testdisk.Run(t, "", "flock", "--shared", "--nonblock", b.device.Node, "true")
}

func TestMdadmsFailureIsBlamedOnTheModuleOnlyIfThatIsTheCause(t *testing.T) {
	const none, loaded = "Personalities : \nunused devices: <none>", "Personalities : [raid0]"
	for _, c := range []struct{ failure, mdstat, advice string }{
		{"mdadm: RUN_ARRAY failed: Invalid argument", none, "raid0"},
		{"mdadm: failed to RUN_ARRAY /dev/md/x: Invalid argument", none, "raid0"},
		{"mdadm: unexpected failure opening /dev/md127", "", "raid0"},
		{"mdadm: RUN_ARRAY failed: Invalid argument", loaded, ""},
		{"mdadm: cannot open /dev/sda: Device or resource busy", none, ""},
		{"mdadm: failed to add /dev/sda to /dev/md/x: Invalid argument mdadm: failed to RUN_ARRAY /dev/md/x: Invalid argument", none, "6.19"},
	} {
		if got := arrayAdvice(c.failure, c.mdstat); !strings.Contains(got, c.advice) || (got == "") != (c.advice == "") {
			t.Errorf("%q gives %q, want %q", c.failure, got, c.advice)
		}
	}
}
