//go:build linux

package discovery

import (
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/diskwarden/diskwarden/discovery/kernel"
)

// askSerials asks each virtio-blk disk for its serial number. Of all that an
// inventory reads from sysfs, this alone is a request to the disk.
func (h Host) askSerials(entries []os.DirEntry, memory *questions[string]) map[string]*question[string] {
	var topics []topic
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "vd") {
			dir := h.Sys + "/block/" + name
			topics = append(topics, topic{path: dir, file: name, diskseq: kernel.Number(dir, "diskseq")})
		}
	}
	asked := memory.ask(topics, func(t topic) (string, bool) {
		serial := kernel.Attribute(t.path, "serial") // empty after an IO error too
		return serial, serial != ""
	})
	byName := make(map[string]*question[string], len(topics))
	for i, t := range topics {
		byName[t.file] = asked[i]
	}
	return byName
}

// ownSerial is the block device's attribute "serial". asked is nil where that
// can simply be read.
func (d *BlockDevice) ownSerial(asked *question[string]) string {
	if asked == nil {
		return kernel.Attribute(d.SysDir, "serial")
	}
	serial, ok := asked.await()
	switch {
	case !ok:
		d.silentSince = time.Now().Add(-asked.Elapsed())
	case kernel.Number(d.SysDir, "diskseq") != asked.about.diskseq:
		// Another disk took the name during the wait, and has not been asked yet.
		d.silentSince, serial = time.Now(), ""
	}
	return serial
}

// identified refuses a volume on a disk that has not told its serial number:
// that must not pass for a disk that has none.
func (v Volume) identified() (Volume, error) {
	for _, d := range v.Stack {
		switch {
		case d.silentSince.IsZero():
		case time.Since(d.silentSince) > sightPatience:
			return Volume{}, fmt.Errorf("%s has not told its serial number for over %s; the disk is hung", d.Name, sightPatience)
		default:
			return Volume{}, fmt.Errorf("%s was asked for its serial number, and %w", d.Name, ErrPending)
		}
	}
	return v, nil
}
