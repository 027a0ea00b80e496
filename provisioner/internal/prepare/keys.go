package prepare

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"sync"

	"github.com/diskwarden/diskwarden/provisioner/internal/layout"
	"github.com/diskwarden/diskwarden/provisioner/internal/statefile"
)

const keyBytes = 64

// suffix is the state of a key file. The state is in the file's name, so that it
// changes in one rename and is backed up and restored along with the key.
type suffix string

const (
	kept suffix = ".key"
	// destroyed is an empty file, unless a crash came before it was overwritten.
	destroyed suffix = ".destroyed"
	// next is a new key that no tenant has been given yet.
	next suffix = ".next"
)

// keyring is the directory of keys. It never reads one: only cryptsetup does.
type keyring struct {
	dir string
	// mu keeps a rename from coming between the two files that state looks for.
	mu sync.Mutex
}

func (k *keyring) path(v layout.Volume, s suffix) string {
	return filepath.Join(k.dir, v.Name()+string(s))
}

func (k *keyring) has(v layout.Volume, s suffix) bool {
	_, err := os.Stat(k.path(v, s))
	return err == nil
}

func (k *keyring) state(v layout.Volume) layout.Key {
	k.mu.Lock()
	defer k.mu.Unlock()
	switch info, err := os.Stat(k.path(v, kept)); {
	case err == nil && info.Size() > 0:
		return layout.KeyKept
	case errors.Is(err, fs.ErrNotExist) && k.has(v, destroyed):
		return layout.KeyDestroyed
	default:
		return layout.KeyMissing
	}
}

// destroy leaves the volume with no key, and with the file that says so.
func (k *keyring) destroy(v layout.Volume) error {
	tombstone := k.path(v, destroyed)
	// An earlier key, if a crash left one there, must not simply be unlinked.
	if err := shred(tombstone); err != nil {
		return err
	}
	k.mu.Lock()
	err := os.Rename(k.path(v, kept), tombstone)
	k.mu.Unlock()
	if errors.Is(err, fs.ErrNotExist) {
		return statefile.Create(tombstone, nil)
	}
	if err != nil {
		return err
	}
	// The rename must be on the medium first, or a crash could leave a key of zeros.
	if err := statefile.SyncDir(k.dir); err != nil {
		return err
	}
	return shred(tombstone)
}

// shred overwrites a file in place, and then empties it.
func shred(path string) error {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	info, err := f.Stat()
	if err == nil && info.Size() > 0 {
		_, err = f.Write(make([]byte, info.Size()))
		err = errors.Join(err, f.Sync(), f.Truncate(0), f.Sync())
	}
	return errors.Join(err, f.Close())
}

// draft makes the key that the volume is about to be formatted with.
func (k *keyring) draft(v layout.Volume) error {
	key := make([]byte, keyBytes)
	defer clear(key)
	_, _ = rand.Read(key) // it never fails
	return statefile.Create(k.path(v, next), key)
}

// commit makes the draft the volume's key. Only then may the volume be offered.
func (k *keyring) commit(v layout.Volume) error {
	k.mu.Lock()
	err := os.Rename(k.path(v, next), k.path(v, kept))
	k.mu.Unlock()
	if err == nil {
		err = statefile.SyncDir(k.dir)
	}
	if err != nil {
		return err
	}
	return k.tidy(v)
}

// tidy removes the file that marks the key as destroyed, once the volume has a key
// again. Otherwise a later loss of that key would look like its destruction.
func (k *keyring) tidy(v layout.Volume) error {
	if err := shred(k.path(v, destroyed)); err != nil {
		return err
	}
	return statefile.Remove(k.path(v, destroyed))
}

// discard is for a volume that ceases to exist.
func (k *keyring) discard(v layout.Volume) error {
	if err := k.destroy(v); err != nil {
		return err
	}
	return statefile.Remove(k.path(v, next))
}

// forget removes the last trace of a key that was discarded.
func (k *keyring) forget(v layout.Volume) error {
	if k.state(v) != layout.KeyDestroyed {
		return nil
	}
	return statefile.Remove(k.path(v, destroyed))
}
