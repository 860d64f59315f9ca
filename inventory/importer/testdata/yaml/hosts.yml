---
all:
  vars: &defaults
    ansible_user: everyone
    ansible_port: 2100
  hosts:
    lone:
    "192.0.2.[1:3]":
      ansible_password: "two words 😀"
  children:
    web:
      hosts:
        w[01:09:2].lan:2222:
        w01.lan:
          <<: *defaults
          ansible_user: mine
          unrelated: {a: [1, 2]}
      vars:
        ansible_user: web
    prod:
      children:
        web:
        empty:
      vars:
        ansible_user: prod
        ansible_ssh_private_key_file: /keys/prod
db:
  hosts: db-1
