./world
