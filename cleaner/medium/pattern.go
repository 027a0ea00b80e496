package medium

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// Pattern gives every offset a byte. The zero Pattern is all zeros.
type Pattern struct{ key cipher.Block }

// Noise is a pattern that no device can compress or de-duplicate, and that can
// be made again from its seed.
func Noise(seed string) Pattern {
	sum := sha256.Sum256([]byte(seed))
	key, err := aes.NewCipher(sum[:aes.BlockSize])
	if err != nil {
		panic(err) // only a wrong key length fails
	}
	return Pattern{key}
}

func (p Pattern) xor(buf []byte, at int64) {
	var counter [aes.BlockSize]byte
	binary.BigEndian.PutUint64(counter[8:], uint64(at/aes.BlockSize))
	cipher.NewCTR(p.key, counter[:]).XORKeyStream(buf, buf)
}

// Fill prepares buf for a write at that offset. It leaves buf alone for the
// zero Pattern, so that a fresh buffer stays the kernel's shared zero page.
func (p Pattern) Fill(buf []byte, at int64) {
	if p.key != nil {
		clear(buf)
		p.xor(buf, at)
	}
}

// Differs gives the index of the first byte of data that is not the pattern's,
// or -1. It may change data.
func (p Pattern) Differs(data []byte, at int64) int {
	if p.key != nil {
		p.xor(data, at)
	}
	if Blank(data) {
		return -1
	}
	return slices.IndexFunc(data, func(b byte) bool { return b != 0 })
}

// Blank reports whether data is all zeros. It is vectorised, unlike a search for another byte.
func Blank(data []byte) bool { return bytes.Count(data, []byte{0}) == len(data) }

func (p Pattern) expect(at int64, data []byte) error {
	if i := p.Differs(data, at); i >= 0 {
		return &MismatchError{at + int64(i)}
	}
	return nil
}
