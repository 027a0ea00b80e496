package prepare

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/diskwarden/diskwarden/cleaner"
	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
)

// headBytes holds the label of each layer, at either sector size. A label lies
// outside what its layer hands on, so no tenant can write one.
const headBytes = 8 << 10

// label is a magic number and a UUID, at fixed offsets.
type label struct {
	magicAt, uuidAt int64
	magic, uuid     []byte
}

func (l label) in(head []byte) bool {
	return bytes.HasPrefix(head[l.magicAt:], l.magic) && bytes.HasPrefix(head[l.uuidAt:], l.uuid)
}

// conditionOf tells whether a device's first bytes have the label (Whole), are zeros
// (Blank), or hold something else (Foreign).
func (l label) conditionOf(head []byte) layout.Condition {
	switch {
	case l.in(head):
		return layout.Whole
	case bytes.Equal(head, make([]byte, headBytes)):
		return layout.Blank
	default:
		return layout.Foreign
	}
}

// protectiveMBR is the boot signature that goes with every GPT (UEFI 2.10, 5.2.3).
var protectiveMBR = label{magicAt: 510, magic: []byte{0x55, 0xaa}}

// arrayLabel is of struct mdp_superblock_1 (linux/raid/md_p.h), which version 1.2 keeps at 4 KiB.
func arrayLabel(l layout.Layout) label {
	return label{4096, 4096 + 16, []byte{0xfc, 0x4e, 0x2b, 0xa9}, l.ID[:]}
}

// tableLabel is of the GPT header in the second sector (UEFI 2.10, 5.3.2), whose
// GUID has its first three fields in little-endian order.
func tableLabel(l layout.Layout, sector int64) label {
	guid := l.ID
	for _, field := range [][]byte{guid[:4], guid[4:6], guid[6:8]} {
		slices.Reverse(field)
	}
	at := min(sector, 4096)
	return label{at, at + 56, []byte("EFI PART"), guid[:]}
}

// luksLabel is of the binary header (LUKS2 On-Disk Format Specification, 2.1).
func luksLabel(v layout.Volume) label {
	return label{0, 168, []byte("LUKS\xba\xbe"), []byte(v.UUID().String())}
}

// memberLabel is that of the lowest layer.
func memberLabel(l layout.Layout, member *discovery.BlockDevice) label {
	switch {
	case l.Stripe:
		return arrayLabel(l)
	case l.Partitions > 0:
		return tableLabel(l, sectorSize(member))
	default:
		return luksLabel(l.Volumes()[0])
	}
}

// readLabel reads a device's first bytes, past any cache, and gives their condition.
func readLabel(d *discovery.BlockDevice, want label) (layout.Condition, error) {
	head, err := readHead(d)
	if err != nil {
		return layout.Unsure, err
	}
	return want.conditionOf(head), nil
}

// Labelled reports whether a device begins with a label that one of the layouts gave
// to a disk, an array or a volume, whatever its identifiers say.
func Labelled(d *discovery.BlockDevice, layouts []layout.Status) (bool, error) {
	if len(layouts) == 0 {
		return false, nil
	}
	head, err := readHead(d)
	if err != nil {
		return false, err
	}
	return slices.ContainsFunc(layouts, func(l layout.Status) bool {
		// Another controller may show the disk with the other sector size.
		labels := []label{arrayLabel(l.Layout), tableLabel(l.Layout, 512), tableLabel(l.Layout, 4096)}
		for _, v := range l.Volumes() {
			labels = append(labels, luksLabel(v))
		}
		return slices.ContainsFunc(labels, func(l label) bool { return l.in(head) })
	}), nil
}

func readHead(d *discovery.BlockDevice) ([]byte, error) {
	opened, err := peek(d)
	if err != nil {
		return nil, err
	}
	defer func() { _ = opened.Close() }() // it was only read
	head, free, err := alignedBuffer(headBytes)
	if err != nil {
		return nil, err
	}
	defer free()
	switch n, err := unix.Pread(int(opened.Fd()), head, 0); {
	case err != nil:
		return nil, fmt.Errorf("cannot read %s: %w", d.Name, err)
	case n < headBytes:
		return nil, fmt.Errorf("cannot read %s, which ends after %d bytes", d.Name, n)
	default:
		return bytes.Clone(head), nil
	}
}

// alignedBuffer gives memory that direct reads and writes can use.
func alignedBuffer(size int) (buffer []byte, free func(), err error) {
	buffer, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	return buffer, func() { _ = unix.Munmap(buffer) }, err // Munmap fails only for memory that is not mapped
}

// sample says what data a sample of the device finds, or gives "". Unless it held
// Zeros before, old bytes may be anywhere, so it reads only the places where labels are kept.
func (j *job) sample(ctx context.Context, d *discovery.BlockDevice, access discovery.Access, prior layout.PriorContents) (string, error) {
	opened, err := Patiently(ctx, func() (*discovery.Opened, error) { return j.open(d, access) })
	if err != nil {
		return "", err
	}
	content, err := cleaner.Inspection{Encrypted: prior != layout.Zeros}.Run(ctx, opened)
	return content.Found, errors.Join(err, opened.Close())
}

// requireEmpty refuses a device in which a sample finds data.
func (j *job) requireEmpty(ctx context.Context, d *discovery.BlockDevice, access discovery.Access, prior layout.PriorContents) error {
	data, err := j.sample(ctx, d, access, prior)
	if err != nil || data == "" {
		return err
	}
	j.note(func(s *layoutState) { s.found = layout.Foreign })
	return fmt.Errorf("%s holds %s, which the agent did not put there, so it is left alone", d.Identity(), data)
}

// readMembers gives the condition of each member. It reads none if one is missing, since
// the others may hang, and the wipe of a key must not wait for them.
func (j *job) readMembers(d devices) (found []layout.Condition, err error) {
	if err := d.lacking(); err != nil {
		return nil, err
	}
	for _, member := range d.members {
		condition, err := readLabel(member, memberLabel(j.Layout, member))
		if err != nil {
			return nil, err
		}
		found = append(found, condition)
	}
	return found, nil
}

// answerChallenge finds out whether any member now holds something else. A layout from a
// restored file may have lost a disk since, and would otherwise never be read. It stops at the
// first such member, since the next may hang.
func (j *job) answerChallenge(ctx context.Context) (err error) {
	// A disk that comes while the job runs takes this back, as a failure does.
	j.note(func(s *layoutState) { s.answered = true })
	defer j.note(func(s *layoutState) { s.answered = s.answered && err == nil })
	d, err := j.look()
	if err != nil {
		return err
	}
	for i, member := range d.members {
		if member == nil || !member.Identity().Matches(j.Members[i]) {
			continue
		}
		found, readErr := readLabel(member, memberLabel(j.Layout, member))
		if found == layout.Foreign {
			return j.refuse(layout.Foreign, member)
		}
		err = errors.Join(err, readErr)
	}
	// This job takes the place of the one read that a layout with no keys gets.
	if err == nil && d.lacking() == nil {
		_ = j.checkMembers(ctx, d) // it notes what it finds
	}
	return err
}

// refuse notes that the disks do not show the layout.
func (j *job) refuse(found layout.Condition, member *discovery.BlockDevice) error {
	j.note(func(s *layoutState) { s.found = found })
	if found == layout.Blank {
		return errors.New("its disks are blank again")
	}
	return fmt.Errorf("the disk %s does not have the label that the agent gave it, so whatever it holds is left alone", member.Identity())
}

// checkMembers requires our label on every member.
func (j *job) checkMembers(ctx context.Context, d devices) error {
	found, err := j.readMembers(d)
	if err != nil {
		return err
	}
	other := slices.IndexFunc(found, func(c layout.Condition) bool { return c != layout.Whole })
	switch {
	case other < 0:
		j.note(func(s *layoutState) { s.found = "" })
		return nil
	case d.renamed:
		return fmt.Errorf("one of its disks is not found on the node, and %s is not it", d.members[other].Identity())
	}
	for i, member := range d.members {
		if found[i] != layout.Blank {
			return j.refuse(layout.Foreign, d.members[other])
		}
		if err := j.requireEmpty(ctx, member, discovery.Peek, layout.Zeros); err != nil {
			return err
		}
	}
	return j.refuse(layout.Blank, nil)
}

// blank erases the labels of whatever the device held.
func (j *job) blank(ctx context.Context, d *discovery.BlockDevice) (cleaner.Proof, error) {
	opened, err := j.claim(ctx, d)
	if err != nil {
		return cleaner.Proof{}, err
	}
	defer func() { _ = opened.Close() }() // the wipe has synced and read back what it wrote
	return cleaner.Wipe(ctx, opened, cleaner.Plan{Settings: cleaner.Settings{Method: cleaner.MethodSignatures}})
}
