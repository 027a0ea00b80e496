//go:build linux

package discovery

import (
	"fmt"
	"os"
	"testing"
)

func TestTheTopShowsWhereTheDataLies(t *testing.T) {
	door, other := NewDoor(), NewDoor()
	for name, c := range map[string]struct {
		dirs []string
		link Door
		data Door
	}{
		"behind its door":               {dirs: []string{"lost+found", string(door) + "/db"}, data: door},
		"behind its door, and beside":   {dirs: []string{"stray", string(door) + "/db"}, data: door},
		"beside an empty door":          {dirs: []string{"db", string(door)}},
		"behind two doors":              {dirs: []string{string(other) + "/db", string(door) + "/db"}},
		"a link that has a door's name": {link: door},
	} {
		top := t.TempDir()
		for _, dir := range c.dirs {
			must(t, os.MkdirAll(top+"/"+dir, 0o700))
		}
		if c.link != "" {
			must(t, os.Symlink("/", top+"/"+string(c.link)))
		}
		want(t, name, topOf(t, top).Data(), c.data)
	}
}

func TestACrowdedTopIsNotListedInFull(t *testing.T) {
	top := t.TempDir()
	for i := range topLimit {
		must(t, os.Mkdir(fmt.Sprint(top, "/", i), 0o700))
	}
	want(t, "the top", topOf(t, top), Top{Loose: true, Unclear: true})
}

func topOf(t *testing.T, path string) Top {
	t.Helper()
	fd, err := openDirectory(path)
	must(t, err)
	defer closeFD(fd)
	return readTop(fd)
}

func TestAClosedLinkLeadsNowhereAndKeepsItsTarget(t *testing.T) {
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/disk", nil, 0o600))
	for _, link := range []Link{{Target: "disk"}, {Target: "disk", Closed: true}, {Target: dir + "/disk", Closed: true}, {Target: dir + "/disk"}} {
		must(t, link.Write(dir+"/entry"))
		_, err := os.Stat(dir + "/entry")
		want(t, fmt.Sprintf("%+v leads nowhere", link), err != nil, link.Closed)
		want(t, "the link", ReadLink(dir+"/entry"), link)
		want(t, "its destination", link.Destination(dir+"/entry"), dir+"/disk")
	}
	left, err := os.ReadDir(dir)
	must(t, err)
	want(t, "the number of files", len(left), 2)
}

func TestALastingNameIsNeverOneThatTheContentsGive(t *testing.T) {
	n := newTree(t)
	n.disk("sda")
	n.byID("lvm-pv-uuid-tenant", "sda")
	n.scsi("sdb", 1, "", "")
	n.byID("lvm-pv-uuid-other", "sdb")
	n.symlink(n.Dev+"/disk/by-path/pci-0000:00:05.0-scsi-0:0:1:0", n.Dev+"/sdb")
	n.scsi("sdc", 2, "", "")
	inv, candidates := n.look(), map[string]Candidate{}
	for _, c := range inv.Candidates() {
		candidates[c.Device.Name] = c
	}
	for name, lasting := range map[string]string{"sda": "/disk/by-id/wwn-sda", "sdb": "/disk/by-path/pci-0000:00:05.0-scsi-0:0:1:0", "sdc": ""} {
		wantText(t, name, inv.LastingName(candidates, inv.byName[name]), lasting)
	}
}
