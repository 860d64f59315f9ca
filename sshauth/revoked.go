package sshauth

import (
	"bytes"
	"crypto/sha1"
	"crypto/sha256"
	"fmt"
	"math/big"
	"os"
	"slices"

	"golang.org/x/crypto/cryptobyte"
	"golang.org/x/crypto/ssh"
)

// revocations is a list of revoked keys and certificates.
type revocations struct {
	// keys holds wire forms of plain keys, and their SHA-1 and SHA-256 hashes.
	keys         map[string]bool
	certificates []func(*ssh.Certificate) bool
	digest       [sha256.Size]byte // of the file
}

func (r revocations) has(key ssh.PublicKey) bool {
	if cert, ok := key.(*ssh.Certificate); ok {
		return r.has(cert.Key) || r.has(cert.SignatureKey) ||
			slices.ContainsFunc(r.certificates, func(revoked func(*ssh.Certificate) bool) bool { return revoked(cert) })
	}
	wire := key.Marshal()
	old, modern := sha1.Sum(wire), sha256.Sum256(wire)
	return r.keys[string(wire)] || r.keys[string(old[:])] || r.keys[string(modern[:])]
}

// loadRevocations reads either form of sshd's RevokedKeys file.
func loadRevocations(path string) (revocations, error) {
	r := revocations{keys: map[string]bool{}}
	data, err := os.ReadFile(path)
	if err != nil {
		return r, err
	}
	r.digest = sha256.Sum256(data)
	if krl, ok := bytes.CutPrefix(data, []byte("SSHKRL\n\x00")); ok {
		if !r.readKRL(krl) {
			return r, fmt.Errorf("%s is a damaged KRL, or has a section of an unknown kind", path)
		}
		return r, nil
	}
	return r, eachKeyLine(path, data, func(line string) error {
		key, err := ParsePublicKey(line)
		if cert, ok := key.(*ssh.Certificate); ok {
			key = cert.Key
		}
		if err == nil {
			r.keys[string(key.Marshal())] = true
		}
		return err
	})
}

// The sections of a KRL, from OpenSSH's PROTOCOL.krl.
const (
	krlCertificates = 1
	krlKeys         = 2
	krlSHA1         = 3
	krlSHA256       = 5
	krlSerialList   = 0x20
	krlSerialRange  = 0x21
	krlSerialBitmap = 0x22
	krlKeyIDs       = 0x23
)

func (r *revocations) readKRL(s cryptobyte.String) bool {
	const versionDateFlags = 3 * 8
	var format uint32
	var reserved, comment cryptobyte.String
	if !s.ReadUint32(&format) || format != 1 || !s.Skip(versionDateFlags) || !readString(&s, &reserved) || !readString(&s, &comment) {
		return false
	}
	return eachSection(s, func(kind uint8, body cryptobyte.String) bool {
		switch kind {
		case krlKeys, krlSHA1, krlSHA256:
			return readSet(body, r.keys)
		case krlCertificates:
			var authority cryptobyte.String
			return readString(&body, &authority) && readString(&body, &reserved) &&
				eachSection(body, func(kind uint8, body cryptobyte.String) bool {
					revoked, ok := readCertificates(kind, body)
					r.certificates = append(r.certificates, func(c *ssh.Certificate) bool {
						return (authority.Empty() || bytes.Equal(authority, c.SignatureKey.Marshal())) && revoked(c)
					})
					return ok
				})
		}
		return false
	})
}

func readCertificates(kind uint8, s cryptobyte.String) (revoked func(*ssh.Certificate) bool, ok bool) {
	var low, high uint64
	switch kind {
	case krlSerialList:
		serials := map[uint64]bool{}
		for s.ReadUint64(&low) {
			serials[low] = true
		}
		return func(c *ssh.Certificate) bool { return serials[c.Serial] }, s.Empty()
	case krlSerialRange:
		ok = s.ReadUint64(&low) && s.ReadUint64(&high)
		return func(c *ssh.Certificate) bool { return low <= c.Serial && c.Serial <= high }, ok
	case krlSerialBitmap:
		var bytes cryptobyte.String
		ok = s.ReadUint64(&low) && readString(&s, &bytes)
		bitmap := new(big.Int).SetBytes(bytes)
		return func(c *ssh.Certificate) bool {
			return c.Serial >= low && c.Serial-low < uint64(bitmap.BitLen()) && bitmap.Bit(int(c.Serial-low)) == 1
		}, ok
	case krlKeyIDs:
		ids := map[string]bool{}
		return func(c *ssh.Certificate) bool { return ids[c.KeyId] }, readSet(s, ids)
	}
	return nil, false
}

func eachSection(s cryptobyte.String, read func(kind uint8, body cryptobyte.String) bool) bool {
	for !s.Empty() {
		var kind uint8
		var body cryptobyte.String
		if !s.ReadUint8(&kind) || !readString(&s, &body) || !read(kind, body) {
			return false
		}
	}
	return true
}

func readSet(s cryptobyte.String, set map[string]bool) bool {
	for !s.Empty() {
		var member cryptobyte.String
		if !readString(&s, &member) {
			return false
		}
		set[string(member)] = true
	}
	return true
}

func readString(s, into *cryptobyte.String) bool {
	var length uint32
	return s.ReadUint32(&length) && s.ReadBytes((*[]byte)(into), int(length))
}
