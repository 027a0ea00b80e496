package nvme

import (
	"context"
	"encoding/binary"
	"fmt"
	"time"

	"github.com/diskwarden/diskwarden/discovery/nvmeadmin"
)

// Command dword 10 of Sanitize.
const (
	actionExitFailure = 1
	actionBlock       = 2
	actionOverwrite   = 3
	actionCrypto      = 4
	// unrestrictedExit keeps a failed sanitize from locking the drive.
	unrestrictedExit = 1 << 3
	onePass          = 1 << 4
)

// The Sanitize Status log page, and the states in its SSTAT field.
const (
	logSanitize     = 0x81
	logSanitizeSize = 512

	stateDone            = 1
	stateRunning         = 2
	stateFailed          = 3
	stateDoneDeallocated = 4
)

type sanitizeStatus struct {
	fraction float64
	state    uint8
	dword10  uint32
}

// Sanitize prepares a Sanitize: a block erase if the drive has it, since that does not
// rest on how keys were kept, else a crypto erase, else an overwrite. It first waits
// for any sanitize that an earlier process began, as until then the drive takes no
// reads or writes.
func Sanitize(ctx context.Context, t Transport, poll time.Duration) (Erase, error) {
	d, err := identify(t)
	if err != nil {
		return Erase{}, err
	}
	var action uint32
	switch can := d.controller[atSANICAP]; {
	case can&sanitizeBlock != 0:
		action = actionBlock
	case can&sanitizeCrypto != 0:
		action = actionCrypto
	case can&sanitizeWrite != 0:
		action = actionOverwrite | onePass
	default:
		return Erase{}, fmt.Errorf("%w: the drive has no Sanitize command", ErrRefused)
	}
	if err := d.alone(); err != nil {
		return Erase{}, err
	}
	e := Erase{Purges: true, transport: t, poll: poll, command: nvmeadmin.Command{Opcode: opSanitize, Dword10: action | unrestrictedExit}}
	earlier, err := e.await(ctx, func(float64) {})
	if err != nil {
		return Erase{}, err
	}
	if earlier.state == stateFailed {
		if err := t.Admin(nvmeadmin.Command{Opcode: opSanitize, Dword10: actionExitFailure}); err != nil {
			return Erase{}, fmt.Errorf("an earlier sanitize failed, and the drive stays locked: %w", err)
		}
	}
	return e, nil
}

// await reads the log until no sanitize is running.
func (e Erase) await(ctx context.Context, progress func(float64)) (sanitizeStatus, error) {
	for {
		log := make([]byte, logSanitizeSize)
		if err := e.transport.Admin(nvmeadmin.GetLogPage(logSanitize, log)); err != nil {
			return sanitizeStatus{}, fmt.Errorf("cannot read the sanitize status: %w", err)
		}
		status := sanitizeStatus{float64(binary.LittleEndian.Uint16(log)) / 65536, log[2] & 7, binary.LittleEndian.Uint32(log[4:])}
		if status.state != stateRunning {
			return status, nil
		}
		progress(status.fraction)
		select {
		case <-ctx.Done():
			return status, context.Cause(ctx)
		case <-time.After(e.poll):
		}
	}
}

// awaitSuccess waits until the log reports success. That report could be of an
// identical earlier command, so the caller also checks its markers.
func (e Erase) awaitSuccess(ctx context.Context, progress func(float64)) error {
	switch status, err := e.await(ctx, progress); {
	case err != nil:
		return err
	case status.state != stateDone && status.state != stateDoneDeallocated:
		return fmt.Errorf("the drive reports that it did not succeed (sanitize status %d)", status.state)
	case status.dword10 != e.command.Dword10:
		return fmt.Errorf("the drive reports on another sanitize (%#x, not %#x)", status.dword10, e.command.Dword10)
	}
	return nil
}
