//go:build linux

package discovery

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// closedPrefix goes before the target of a link that is taken away. Nothing can lie
// below /dev/null, so the link leads nowhere, and yet says where it led.
const closedPrefix = "/dev/null/closed-by-diskwarden:"

// Link is an entry that is a symbolic link. It is zero for any other.
type Link struct {
	Target string
	// Closed says that the link leads nowhere for now. A scan still follows Target.
	Closed bool
}

// ReadLink gives the zero Link for a path that is none.
func ReadLink(path string) Link {
	text, _ := os.Readlink(path)
	target, closed := strings.CutPrefix(text, closedPrefix)
	return Link{target, closed}
}

// Write puts the link in place of whatever link is at path, which is never missing meanwhile.
func (l Link) Write(path string) error {
	text := l.Target
	if l.Closed {
		text = closedPrefix + text
	}
	// Made in a directory, which is no volume, so that it cannot get a PV of its own.
	dir, err := os.MkdirTemp(filepath.Dir(path), draftPrefix)
	if err != nil {
		return err
	}
	if err = errors.Join(os.Symlink(text, dir+"/link"), os.Rename(dir+"/link", path), os.RemoveAll(dir)); err != nil {
		return err
	}
	parent, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(parent.Sync(), parent.Close())
}

// draftPrefix begins the name of the directory that Write makes for a moment.
const draftPrefix = ".mending-"

// Destination is the path that Target names, for a link at path.
func (l Link) Destination(path string) string {
	if filepath.IsAbs(l.Target) {
		return filepath.Clean(l.Target)
	}
	return filepath.Join(filepath.Dir(path), l.Target)
}

// hops follows a chain of links as far as it goes. It begins with path itself.
func hops(path string) []string {
	chain := []string{path}
	for link := ReadLink(path); link.Target != "" && len(chain) <= 8; link = ReadLink(path) {
		path = link.Destination(path)
		chain = append(chain, path)
	}
	return chain
}

// firstInDev is the first name in /dev on the way from path to its device.
func (h Host) firstInDev(path string) string {
	chain := hops(path)
	if i := slices.IndexFunc(chain, func(hop string) bool { return within(hop, h.Dev) }); i >= 0 {
		return chain[i]
	}
	return ""
}

// handedOutAtBoot holds for a name in /dev that goes to whichever device comes first.
func (h Host) handedOutAtBoot(name string, d *BlockDevice) bool {
	return name == d.Node || within(name, h.Dev+"/block") || within(name, h.Dev+"/disk/by-diskseq")
}

// LastingName is a path in /dev that leads to the device after a reboot too, or "" if
// udev has given it none. A disk that has no identifier of its own is known by its slot.
func (inv *Inventory) LastingName(candidates map[string]Candidate, d *BlockDevice) string {
	c := candidates[d.Name]
	names := c.Names
	linked := len(names) > 0 && linkRank(names[0]) != unusableRank
	identified := !d.Disk.Weak || d.Disk.Label != ""
	if linked && identified {
		if disk := candidates[d.whole().Name].Names; d.Kind == KindPartition && len(disk) > 0 {
			i := slices.IndexFunc(names, func(name string) bool { return strings.HasPrefix(name, disk[0]+"-part") })
			names = names[max(i, 0):]
		}
		return c.byID + "/" + names[0]
	}
	byPath := inv.host.Dev + "/disk/by-path"
	if name := linksBelow(byPath, "")[d.Name]; name != "" {
		return byPath + "/" + name
	}
	return ""
}
