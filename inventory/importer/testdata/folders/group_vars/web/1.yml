ansible_user: first
