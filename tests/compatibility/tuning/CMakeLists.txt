cmake_minimum_required(VERSION 3.20)
project(tuned C)
find_package(Ingot REQUIRED)
ingot_add_model(product MODEL product.ir TARGET x86-64 TUNE product.tune)
