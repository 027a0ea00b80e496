package cleaner

import (
	"strings"
	"syscall"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/e2e/testdisk"
)

func TestInspectNamesWhatItFinds(t *testing.T) {
	for program, finding := range map[string]string{
		"true":       "",
		"mkfs.ext4":  "an ext4 signature",
		"mkfs.xfs":   "an XFS signature",
		"mkfs.btrfs": "a btrfs signature",
		"mkswap":     "a swap signature",
	} {
		t.Run(program, func(t *testing.T) {
			d := testdisk.New(t, 300*mib)
			testdisk.Run(t, "", program, d.Path)
			want(t, "finding", found(t, d.Path, Sample), finding)
		})
	}
}

func TestWholeInspectionFindsOneByte(t *testing.T) {
	d := testdisk.New(t, 32*mib)
	want(t, "finding", found(t, d.Path, Whole), "")
	d.Plant(t, 20*mib+1, 1)
	want(t, "finding", found(t, d.Path, Whole), "data at byte 20971521")
}

func TestTinyDevicesAreInspectedAndWiped(t *testing.T) {
	for _, size := range []int64{512, 4608, mib + 512} {
		d := testdisk.New(t, size)
		d.Plant(t, size-1, 1)
		if found(t, d.Path, Sample) == "" {
			t.Errorf("missed the last of %d bytes", size)
		}
		tryWipe(t, d.Path, Plan{Settings: Settings{Verify: VerifySampled}}).succeeded(t)
		wantZeros(t, d)
	}
}

func TestUnreadableDiskIsNeverClean(t *testing.T) {
	d := testdisk.NewFaulty(t, 8*mib, testdisk.Faults{ReadError: testdisk.Range{From: 8*mib - 1, To: 8 * mib}})
	content, err := inspect(t, d.Path, Sample)
	outcome{err: err}.failed(t, syscall.EIO, "cannot inspect")
	want(t, "content", content, Content{})
}

func TestFilesystemIsCleanWithAnEmptyLostAndFoundOnly(t *testing.T) {
	onEach(t, "ext4", func(t *testing.T, root string, _ testdisk.Disk) {
		for _, step := range [][2]string{
			{"true", ""},
			{"touch lost+found/x", `the file "lost+found/x"`},
			{"rm -r lost+found", ""},
			{"ln -s " + t.TempDir() + " lost+found", `the file "lost+found"`},
			{"rm lost+found; mkfifo lost+found", `the file "lost+found"`},
			{"rm lost+found; mkdir .d", `the directory ".d"`},
		} {
			shell(t, root, step[0])
			want(t, "finding after "+step[0], found(t, root, Sample), step[1])
		}
	})
}

func TestWhatIsReadIsWeighedAgainstTheDevices(t *testing.T) {
	nvme := &discovery.BlockDevice{Name: "nvme0n1", Kind: discovery.KindDisk, Transport: discovery.TransportNVMe}
	ebs := *nvme
	ebs.Disk.Model = "Amazon Elastic Block Store"
	cache := &discovery.BlockDevice{Name: "bcache0", Kind: discovery.KindCache}
	for name, c := range map[string]struct {
		device *discovery.BlockDevice
		// read is what the device holds, and earlier the method of the first release's wipe.
		read, earlier, ending string
	}{
		"noise on EBS":                {&ebs, "data at byte 0", "", "a new EBS volume can read as"},
		"a filesystem on EBS":         {&ebs, "an XFS signature", "", "an XFS signature"},
		"noise elsewhere":             {nvme, "data at byte 0", "", "data at byte 0"},
		"a plain disk, discarded":     {nvme, "", "Discard", ""},
		"a stack, never wiped":        {cache, "", "", ""},
		"a stack, discarded":          {cache, "", "Discard", "bcache0 is a cache"},
		"a stack, unmapped":           {cache, "", "Unmap", "bcache0 is a cache"},
		"a stack, left to a cleaner":  {cache, "", "/bin/clean", "bcache0 is a cache"},
		"a stack, written afterwards": {cache, "", "/bin/clean+Write", ""},
		"a stack, overwritten":        {cache, "", "Overwrite", ""},
	} {
		var inspection Inspection
		if c.earlier != "" {
			inspection.Earlier = Report{Method: c.earlier, Level: LevelClear}
		}
		got := inspection.weigh(discovery.Volume{Stack: []*discovery.BlockDevice{c.device}}, c.read)
		if !strings.HasSuffix(got.Found, c.ending) || got.Clean != (c.ending == "") {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
