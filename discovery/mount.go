//go:build linux

package discovery

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Mount is one line of the mount table, with its escapes decoded.
type Mount struct {
	ID, ParentID int
	Num          DevNum
	// Root is the directory of the filesystem that is shown at Point.
	Root, Point  string
	Type, Source string
	// Options holds the options of the mount, then those of its filesystem.
	Options []string
}

// ReadOnly reports what the mount table says, which after an error is not
// always the truth.
func (m Mount) ReadOnly() bool { return slices.Contains(m.Options, "ro") }

// mountTable is one text of mountinfo, indexed. Inventories share it, so it is never changed.
type mountTable struct {
	text        string
	mounts      []Mount
	mountByID   map[int]Mount
	mountsOf    map[DevNum][]Mount
	podMountsOf map[DevNum][]Mount
	mountsUnder map[int][]Mount
}

// parseMounts uses no library, since one odd mount must not hide the rest.
// mount-utils refuses the whole table for a mount with an empty source, and
// procfs for the source "-" or a line of over 64 KiB. Both leave the escapes in.
func parseMounts(text string) (*mountTable, error) {
	t := &mountTable{text: text, mountByID: map[int]Mount{}, mountsOf: map[DevNum][]Mount{}, podMountsOf: map[DevNum][]Mount{}, mountsUnder: map[int][]Mount{}}
	for line := range strings.Lines(text) {
		m, ok := parseMount(strings.TrimSuffix(line, "\n"))
		if !ok {
			return nil, fmt.Errorf("cannot understand this line of the mount table: %q", line)
		}
		t.mounts, t.mountByID[m.ID] = append(t.mounts, m), m
		t.mountsOf[m.Num] = append(t.mountsOf[m.Num], m)
		t.mountsUnder[m.ParentID] = append(t.mountsUnder[m.ParentID], m)
		if m.pod() != "" {
			t.podMountsOf[m.Num] = append(t.podMountsOf[m.Num], m)
		}
	}
	return t, nil
}

// parseMount follows proc_pid_mountinfo(5).
func parseMount(line string) (Mount, bool) {
	before, after, _ := strings.Cut(line, " - ")
	head, tail := strings.Split(before, " "), strings.Split(after, " ")
	if len(head) < 6 || len(tail) < 3 {
		return Mount{}, false
	}
	id, idErr := strconv.Atoi(head[0])
	parent, parentErr := strconv.Atoi(head[1])
	num, ok := parseDevNum(head[2])
	return Mount{
		ID: id, ParentID: parent, Num: num,
		Root: unescape(head[3]), Point: unescape(head[4]), Type: tail[0], Source: unescape(tail[1]),
		Options: strings.Split(head[5]+","+tail[2], ","),
	}, ok && idErr == nil && parentErr == nil
}

func parseDevNum(text string) (DevNum, bool) {
	left, right, _ := strings.Cut(text, ":")
	major, majorErr := strconv.ParseUint(left, 10, 32)
	minor, minorErr := strconv.ParseUint(right, 10, 32)
	return DevNum{uint32(major), uint32(minor)}, majorErr == nil && minorErr == nil
}

var octalEscape = regexp.MustCompile(`\\[0-3][0-7]{2}`)

func unescape(field string) string {
	if !strings.Contains(field, `\`) {
		return field
	}
	return octalEscape.ReplaceAllStringFunc(field, func(escape string) string {
		b, _ := strconv.ParseUint(escape[1:], 8, 8)
		return string([]byte{byte(b)})
	})
}

// MountHolding gives the mount through which this process sees dir, an absolute
// path with no links in it.
func (inv *Inventory) MountHolding(dir string) Mount {
	var top Mount
	for _, m := range inv.mounts {
		if within(dir, m.Point) && len(m.Point) >= len(top.Point) {
			top = m
		}
	}
	return top
}

// SeesPods reports whether this process can see what kubelet mounts for pods.
// Without that, a mounted directory that a pod still has looks unused.
func (inv *Inventory) SeesPods() bool {
	return len(inv.podMountsOf) > 0 || slices.ContainsFunc(inv.mounts, func(m Mount) bool { return path.Base(m.Point) == "pods" })
}

// showing describes dir as if it were a bind mount of itself.
func (inv *Inventory) showing(dir string) Mount {
	top := inv.MountHolding(dir)
	top.Root, top.Point = path.Join(top.Root, strings.TrimPrefix(dir, top.Point)), dir
	return top
}

// podMountPoint matches where kubelet mounts a volume or a subPath of it,
// wherever its root directory is.
var podMountPoint = regexp.MustCompile(`/pods/([^/]+)/(volumes|volume-subpaths)/`)

// pod gives the UID of the pod that the mount was made for, if any.
func (m Mount) pod() string {
	if !strings.Contains(m.Point, "/pods/") {
		return ""
	}
	if found := podMountPoint.FindStringSubmatch(m.Point); found != nil {
		return found[1]
	}
	return ""
}
