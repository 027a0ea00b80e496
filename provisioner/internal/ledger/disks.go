package ledger

import (
	"path/filepath"

	"github.com/diskwarden/diskwarden/discovery"
	"github.com/diskwarden/diskwarden/health"
)

// diskRecord is the health history of a physical disk, which many volumes
// may share.
type diskRecord struct {
	Disk    discovery.DiskID `json:"disk"`
	History health.History   `json:"history"`
}

func diskFile(disk discovery.DiskID) ID { return digest(disk.Key() + "\x00" + disk.Serial) }

func (l *Ledger) loadDisks() error {
	paths, err := jsonFiles(filepath.Join(l.dir, disksDir))
	if err != nil {
		return err
	}
	for _, path := range paths {
		if record, err := readFile[diskRecord](path); err == nil {
			l.disks[diskFile(record.Disk)] = record
		} else if err = l.setAside(path, err); err != nil {
			return err
		}
	}
	return nil
}

// savedAs finds what is saved of a disk, though its strongest identifier, and so
// its file's name, may have changed since. It needs l.mu.
func (l *Ledger) savedAs(disk discovery.DiskID) (diskRecord, bool) {
	if record, ok := l.disks[diskFile(disk)]; ok {
		return record, record.Disk.Matches(disk)
	}
	for _, record := range l.disks {
		if record.Disk.Serial == disk.Serial && record.Disk.Matches(disk) {
			return record, true
		}
	}
	return diskRecord{}, false
}

// History gives what was last saved for a disk.
func (l *Ledger) History(disk discovery.DiskID) (health.History, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	record, ok := l.savedAs(disk)
	if !ok {
		return health.History{}, false
	}
	return record.History, true
}

// SaveHistory stores a disk's history durably.
func (l *Ledger) SaveHistory(disk discovery.DiskID, history health.History) error {
	l.mu.Lock()
	if saved, ok := l.savedAs(disk); ok && diskFile(saved.Disk) != diskFile(disk) {
		disk = saved.Disk // one disk keeps one file
	}
	l.mu.Unlock()
	id, record := diskFile(disk), diskRecord{disk, history}
	defer l.lockFile(id)()
	if err := l.store(disksDir, string(id), encode(record)); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.disks[id] = record
	return nil
}
