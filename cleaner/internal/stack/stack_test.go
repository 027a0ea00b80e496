package stack

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/diskwarden/diskwarden/discovery"
)

type device = discovery.BlockDevice

// fixture builds stacks, and answers for them with lines that Linux 6.1 prints.
type fixture struct {
	t     *testing.T
	lines map[*device]map[Form]string
}

func (f fixture) Targets(d *device, form Form) (targets []Target, err error) {
	if f.lines[d][form] == "" {
		return nil, errors.New("permission denied")
	}
	for line := range strings.Lines(f.lines[d][form]) {
		targets = append(targets, Target{strings.Fields(line)[0], strings.Fields(line)[1:]})
	}
	return targets, nil
}

func (fixture) ZeroAfterUnmap(d *device) bool { return d.Name == "trusted" }
func (fixture) MapsFile(d *device) bool       { return d.Name == "onfile" }

func (f fixture) device(name string, kind discovery.DeviceKind, below []*device, files ...string) *device {
	d := &device{Name: name, Kind: kind, Below: below, Size: 1 << 20, SysDir: f.t.TempDir()}
	for pair := range slices.Chunk(files, 2) {
		path := filepath.Join(d.SysDir, pair[0])
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(pair[1]), 0o600)); err != nil {
			f.t.Fatal(err)
		}
	}
	return d
}

func (f fixture) ssd(name string, transport discovery.Transport) *device {
	d := f.device(name, discovery.KindDisk, nil, "queue/discard_max_bytes", "4096")
	d.Transport = transport
	return d
}

func (f fixture) md(level, degraded, state string, below ...*device) *device {
	return f.device("md0", discovery.KindRAID, below, "md/level", level, "md/degraded", degraded, "md/dev-sdz/state", state)
}

func (f fixture) stripe(layout string, below *device, sizes ...string) *device {
	files := []string{"md/level", "raid0", "md/layout", layout}
	for i, size := range sizes {
		files = append(files, "md/dev-sd"+string(rune('a'+i))+"/size", size)
	}
	return f.device("md0", discovery.KindRAID, []*device{below}, files...)
}

func (f fixture) dm(status string, below ...*device) *device {
	d := f.device("dm-0", discovery.KindMapper, below)
	f.lines[d] = map[Form]string{Status: status}
	return d
}

// thin has half of its 1 MiB mapped, in a pool of 64 KiB blocks.
func (f fixture) thin(blocks, features string, below *device) *device {
	pool := f.dm("thin-pool 0 11/2048 "+blocks+" - rw discard_passdown queue_if_no_space - 512", below)
	f.lines[pool][Table] = "thin-pool 253:0 253:1 128 0 " + features
	return f.dm("thin 1024 1023", pool)
}

func TestOnlyStacksOfKnownDirectLayersAreTrusted(t *testing.T) {
	f := fixture{t, map[*device]map[Form]string{}}
	nvme, hdd := f.ssd("nvme0n1", discovery.TransportNVMe), f.device("sdb", discovery.KindDisk, nil)
	hdd.Transport = discovery.TransportSATA
	mirror, thin := f.md("raid1", "0", "in_sync,write_mostly", nvme, hdd), f.thin("8/16", "0", hdd)
	for name, c := range map[string]struct {
		top                           *device
		noOffload, noDiscard, remains string
		sparse, noRoom                bool
	}{
		"NVMe":                       {top: nvme},
		"hard disk":                  {top: hdd},
		"SATA SSD that libata vets":  {top: f.ssd("trusted", discovery.TransportSATA)},
		"any other SATA SSD":         {top: f.ssd("sda", discovery.TransportSATA), noDiscard: "sda does not promise"},
		"virtio":                     {top: f.ssd("vda", discovery.TransportVirtio), noDiscard: "vda does not promise"},
		"Xen":                        {top: f.ssd("xvdb", discovery.TransportOther), noDiscard: "xvdb does not promise"},
		"zvol":                       {top: f.ssd("zd0", discovery.TransportOther), noOffload: "unknown driver", remains: "not known"},
		"loop on a file":             {top: f.ssd("onfile", discovery.TransportLoop)},
		"loop on a device":           {top: f.ssd("loop0", discovery.TransportLoop), noOffload: "another device", remains: "not known"},
		"volume on a stripe":         {top: f.dm("linear\nlinear", f.md("raid0", "", "in_sync", f.device("p1", discovery.KindPartition, []*device{nvme})))},
		"stripe with one such SSD":   {top: f.md("raid0", "", "in_sync", nvme, f.ssd("sda", discovery.TransportSATA)), noDiscard: "sda"},
		"unequal stripe, original":   {top: f.stripe("1", nvme, "31744", "15360", "31744"), noDiscard: "wrong blocks"},
		"and no layout recorded":     {top: f.stripe("-1", nvme, "15360", "31744", "40960"), noDiscard: "wrong blocks"},
		"unequal stripe, alternate":  {top: f.stripe("2", nvme, "31744", "15360", "31744")},
		"equal stripe":               {top: f.stripe("-1", nvme, "15360", "15360", "15360")},
		"stripe, one disk larger":    {top: f.stripe("1", nvme, "15360", "31744", "15360")},
		"thin on an original stripe": {top: f.thin("8/16", "0", f.stripe("1", nvme, "1", "2", "2")), noOffload: "thin", remains: "its pool keeps"},
		"mirror":                     {top: mirror, noOffload: "raid1"},
		"volume on a mirror":         {top: f.dm("linear", mirror), noOffload: "md0 is a raid1"},
		"degraded mirror":            {top: f.md("raid1", "1", "in_sync", hdd), noOffload: "raid1", remains: "missing"},
		"spare took over":            {top: f.md("raid5", "0", "faulty,write_error", hdd), noOffload: "raid5", remains: "faulty"},
		"a spare stands by":          {top: f.md("raid1", "0", "spare", hdd), noOffload: "raid1", remains: "a spare"},
		"journal":                    {top: f.md("raid6", "0", "journal", hdd), noOffload: "raid6", remains: "journal"},
		"LVM RAID":                   {top: f.dm("raid raid1 2 AA 2048/2048 idle 0 0 -", hdd), noOffload: "raid1"},
		"LVM RAID, a leg dead":       {top: f.dm("raid raid1 2 AD 2048/2048 idle 0 0 -", hdd), noOffload: "raid1", remains: "faulty"},
		"LVM mirror":                 {top: f.dm("mirror 2 8:0 8:16 2/2 1 AA 1 core", hdd), noOffload: "mirror"},
		"LVM mirror, a leg dead":     {top: f.dm("mirror 2 8:0 8:16 2/2 1 DA 1 core", hdd), noOffload: "mirror", remains: "faulty"},
		"thin":                       {top: thin, noOffload: "thin", remains: "its pool keeps", sparse: true},
		"part of a thin volume":      {top: f.dm("linear", thin), noOffload: "thin", remains: "its pool keeps", sparse: true},
		"thin and thick":             {top: f.dm("linear\nlinear", thin, nvme), noOffload: "thin", remains: "its pool keeps"},
		"mirror of thin volumes":     {top: f.md("raid1", "0", "in_sync", thin), noOffload: "raid1", remains: "its pool keeps"},
		"thin, pool does not zero":   {top: f.thin("8/16", "1 skip_block_zeroing", hdd), noOffload: "thin", remains: "without zeroing"},
		"and is short of room":       {top: f.thin("9/16", "1 skip_block_zeroing", hdd), noOffload: "thin", remains: "without zeroing", noRoom: true},
		"thin, external origin":      {top: f.dm("thin 1024 1023", thin.Below[0], nvme), noOffload: "thin", remains: "external origin"},
		"encrypted":                  {top: f.dm("crypt", nvme), noOffload: "encrypted"},
		"origin of a snapshot":       {top: f.dm("snapshot-origin", nvme), noOffload: "snapshot", remains: "old blocks"},
		"dm-cache":                   {top: f.dm("cache 8", nvme), noOffload: "cache", remains: "old blocks"},
		"bcache":                     {top: f.device("bcache0", discovery.KindCache, []*device{hdd}), noOffload: "cache", remains: "old blocks"},
		"one unknown segment":        {top: f.dm("linear\nvdo", nvme), noOffload: `"vdo"`, remains: "not known"},
		"table cannot be read":       {top: f.dm("", nvme), noOffload: "permission denied", remains: "not known"},
	} {
		devices := []*device{c.top}
		for i := 0; i < len(devices); i++ {
			devices = append(devices, devices[i].Below...)
		}
		says := func(got, want string) bool { return strings.Contains(got, want) && (got == "") == (want == "") }
		got := Judge(devices, f)
		if !says(got.NoOffload, c.noOffload) || !says(got.NoDiscard, c.noOffload+c.noDiscard) || !says(strings.Join(got.Remains, "; "), c.remains) ||
			got.Sparse != c.sparse || (got.NoRoom != "") != c.noRoom {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
