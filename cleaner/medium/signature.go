package medium

import (
	"bytes"
	"context"
	"sync"
)

type signature struct {
	name   string
	offset int64
	magic  string
}

// signatures puts containers before what they may hold, and short magic
// numbers last.
func (m Medium) signatures() []signature {
	const md, ceph = "\xfc\x4e\x2b\xa9", "bluestore block device"
	const mdName, cephName = "an md RAID signature", "a Ceph BlueStore label"
	return []signature{
		{"a LUKS header", 0, "LUKS\xba\xbe"},
		{mdName, 0, md}, {mdName, 4096, md},
		{mdName, (m.Size - 8192) &^ 4095, md}, {mdName, m.Size&^65535 - 65536, md},
		{"an LVM signature", 512, "LABELONE"},
		{cephName, 0, ceph}, {cephName, gib, ceph}, {cephName, 10 * gib, ceph}, {cephName, 100 * gib, ceph}, {cephName, 1000 * gib, ceph},
		{"a GPT partition table", m.Block, "EFI PART"}, {"a GPT partition table", m.Size - m.Block, "EFI PART"},
		{"an XFS signature", 0, "XFSB"},
		{"a btrfs signature", 65536 + 64, "_BHRfS_M"},
		{"a swap signature", 4096 - 10, "SWAPSPACE2"},
		{"an NTFS signature", 3, "NTFS    "},
		{"an ext4 signature", 1024 + 56, "\x53\xef"},
		{"a DOS partition table or boot sector", 510, "\x55\xaa"},
	}
}

// Signature names what the device seems to hold, or gives "". It only words a
// message: whether there is data never depends on it.
func (m Medium) Signature(ctx context.Context) string {
	known := m.signatures()
	places := make(Spans, len(known))
	for i, s := range known {
		places[i] = Span{s.offset, int64(len(s.magic))}
	}
	var mu sync.Mutex
	best := len(known)
	_ = m.Read(ctx, m.Union(places).All(), func(at int64, data []byte) error {
		mu.Lock()
		defer mu.Unlock()
		for i, s := range known[:best] {
			if in := s.offset - at; in >= 0 && in < int64(len(data)) && bytes.HasPrefix(data[in:], []byte(s.magic)) {
				best = i
				break
			}
		}
		return nil
	})
	if best == len(known) {
		return ""
	}
	return known[best].name
}
